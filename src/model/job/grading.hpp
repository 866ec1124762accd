#pragma once

#include <string_view>

#include <agentbox/result.hpp>

namespace agentbox::jobs {

bool outputs_match(std::string_view printed, std::string_view expected, Compare how);

inline bool passes(const Result& result, std::string_view expected, Compare how) {
    return result.ok() && result.out_tail.empty() && outputs_match(result.out, expected, how);
}

}  // namespace agentbox::jobs
