#pragma once

#include <agentbox/call.hpp>
#include <agentbox/doctor.hpp>
#include <agentbox/error.hpp>
#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>
#include <agentbox/results.hpp>
#include <agentbox/sandbox.hpp>
#include <agentbox/units.hpp>
