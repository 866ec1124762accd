#pragma once

#include <array>
#include <string>

#include "base/sys/fd.hpp"
#include "base/sys/poll_set.hpp"

namespace agentbox::sys {

/// Passes bytes both ways between two stream sockets, and the end of each direction with them.
class Relay {
public:
    Relay(Fd one, Fd other) : sides_{{{std::move(one)}, {std::move(other)}}} {}

    void watch(PollSet& events);
    [[nodiscard]] bool is_over() const { return broken_ || (sides_[0].has_ended && sides_[1].has_ended); }

private:
    struct Side {
        Fd socket;
        std::string unsent{};  ///< Read from it, and not yet taken by the other.
        bool has_ended = false;
    };

    void pass(Side& from, const Side& to);

    std::array<Side, 2> sides_;
    bool broken_ = false;
};

}  // namespace agentbox::sys
