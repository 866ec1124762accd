#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <functional>

#include "base/sys/immovable.hpp"

namespace agentbox::sys {

/// A child that shares this process's memory until it calls exec, as after vfork, but can let its parent run
/// before then. The two never run at once, so they can share the heap. The caller must have one thread.
class VforkChild {
public:
    enum class Descriptors : bool { copied, shared };

    /// Returns once the child has yielded, called exec or ended.
    explicit VforkChild(std::function<void(VforkChild&)> body, Descriptors descriptors = Descriptors::copied);

    /// Kills a child that is still waiting.
    ~VforkChild();
    AGENTBOX_IMMOVABLE(VforkChild);

    [[nodiscard]] pid_t pid() const { return pid_; }

    /// In the parent: runs the child until it yields, calls exec or ends.
    void resume() { pass_turn(parent, child); }

    /// In the child: runs the parent until it calls `resume`.
    void yield() { pass_turn(child, parent); }

private:
    enum Turn : int { gone, parent, child };  // NOLINT(performance-enum-size): it is a futex.

    void pass_turn(Turn from, Turn to);
    void wait_while(Turn turn);

    std::function<void(VforkChild&)> body_;
    std::atomic<Turn> turn_ = child;  ///< The kernel clears it when the child calls exec or ends.
    pid_t pid_ = 0;
    alignas(16) std::array<char, std::size_t{256} * 1024> stack_;
};

}  // namespace agentbox::sys
