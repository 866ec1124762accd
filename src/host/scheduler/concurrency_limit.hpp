#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "host/planning/task.hpp"

namespace agentbox::host {

/// What the calls of one `map` share. It also takes turns for a session's interpreter, and for a tenant.
class Lane {
public:
    explicit Lane(std::size_t width) : width_{width} {}

    [[nodiscard]] std::size_t width() const { return width_; }
    [[nodiscard]] bool has_room() const { return running_ < width_; }

    // For the engine's thread.
    void enter() { ++running_; }
    void leave() { --running_; }

    /// For the map's reader. Gives a task the compilation of a recent one, if the compiler would see no
    /// difference between them.
    void share_compilation(Task& task);

private:
    struct Recent {
        std::string key;
        std::weak_ptr<Realm> realm;
        std::shared_ptr<Compilation> compilation;
    };

    std::size_t width_;
    std::atomic<std::size_t> running_ = 0;
    std::deque<Recent> recent_;
};

}  // namespace agentbox::host
