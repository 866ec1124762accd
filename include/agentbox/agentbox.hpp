#pragma once

#include <agentbox/audit.hpp>
#include <agentbox/call.hpp>
#include <agentbox/changes.hpp>
#include <agentbox/doctor.hpp>
#include <agentbox/error.hpp>
#include <agentbox/job.hpp>
#include <agentbox/network.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/recording.hpp>
#include <agentbox/result.hpp>
#include <agentbox/results.hpp>
#include <agentbox/sandbox.hpp>
#include <agentbox/session.hpp>
#include <agentbox/units.hpp>
#include <agentbox/verify.hpp>
#include <agentbox/violation.hpp>
