#pragma once

#include <atomic>
#include <cstddef>

namespace agentbox::host {

/// Bounds how many calls run at once: those of one map, of one tenant, or in one session's interpreter.
class ConcurrencyLimit {
public:
    explicit ConcurrencyLimit(std::size_t most) : most_{most} {}

    [[nodiscard]] std::size_t most() const { return most_; }
    [[nodiscard]] bool has_room() const { return running_ < most_; }

    // For the scheduler's thread.
    void enter() { ++running_; }
    void leave() { --running_; }

private:
    std::size_t most_;
    std::atomic<std::size_t> running_ = 0;
};

}  // namespace agentbox::host
