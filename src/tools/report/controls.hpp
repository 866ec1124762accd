#pragma once

#include <string>
#include <vector>

#include "tools/report/evidence.hpp"

// What the evidence means for each control that an auditor asks about.
namespace agentbox::report {

struct Control {
    std::string name;
    std::string asks;
    std::string frameworks;
    std::vector<std::string> evidence{};
    std::vector<std::string> gaps{};
};

std::vector<Control> assess_controls(const Evidence& evidence);

/// On the AGS scale, from 0 to 3.
struct Score {
    int value;
    std::vector<std::string> reasons;  ///< Why the score is no higher.
};

Score score(const Evidence& evidence);

/// "1 call", "2 calls".
std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace agentbox::report
