#pragma once

#include <string_view>

#include <agentbox/result.hpp>

namespace agentbox::jobs {

bool passes(const Result& result, std::string_view expected, Compare how);

}  // namespace agentbox::jobs
