#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <agentbox/units.hpp>

namespace agentbox::git {

struct Allowance {
    std::chrono::seconds cpu_time;
    ByteSize memory;
    ByteSize file_size{};
    std::vector<std::string> readable{};
    std::string writable{};
};

/// Leaves this process no network, no new processes and no other files. Call it before reading a cell's data.
void confine(const Allowance& allowance);

}  // namespace agentbox::git
