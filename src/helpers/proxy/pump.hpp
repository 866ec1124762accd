#pragma once

#include <functional>
#include <string>

#include "helpers/proxy/stream.hpp"

namespace agentbox::egress {

struct Flow {
    Stream& from;
    Stream& to;
    std::function<std::string(std::string_view)> filter;  ///< It may throw.
    std::string unsent{};
    bool has_ended = false;
};

/// Passes bytes both ways until both directions have ended. Neither direction waits for the other.
void pump(Flow up, Flow down, const Halt& halt);

}  // namespace agentbox::egress
