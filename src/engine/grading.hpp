#pragma once

#include <string_view>

#include <agentbox/job.hpp>

namespace agentbox::engine {

bool outputs_match(std::string_view printed, std::string_view expected, Compare how);

}  // namespace agentbox::engine
