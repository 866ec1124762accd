#include "base/sys/vfork_child.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/sys/check.hpp"

namespace agentbox::sys {

// NOLINTNEXTLINE(*-member-init): clearing the stack would only take time
VforkChild::VforkChild(std::function<void(VforkChild&)> body, Descriptors descriptors)
    : body_{std::move(body)} {
    const auto begin = [](void* self) {
        auto& vfork_child = *static_cast<VforkChild*>(self);
        vfork_child.body_(vfork_child);
        return 1;
    };
    const int flags =
        CLONE_VM | CLONE_CHILD_CLEARTID | (descriptors == Descriptors::shared ? CLONE_FILES : 0);
    pid_ =
        check(::clone(begin, stack_.data() + stack_.size(), flags | SIGCHLD, this, nullptr, nullptr, &turn_),
              "start the program");
    wait_while(child);
}

VforkChild::~VforkChild() {
    if (turn_ == gone) return;
    ::kill(pid_, SIGKILL);
    wait_while(parent);
}

void VforkChild::pass_turn(Turn from, Turn to) {
    if (!turn_.compare_exchange_strong(from, to)) return;
    ::syscall(SYS_futex, &turn_, FUTEX_WAKE, 1);
    wait_while(to);
}

void VforkChild::wait_while(Turn turn) {
    while (turn_ == turn) ::syscall(SYS_futex, &turn_, FUTEX_WAIT, turn, nullptr);
}

}  // namespace agentbox::sys
