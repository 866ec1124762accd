#include "base/sys/borrower.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/sys/check.hpp"

namespace agentbox::sys {

Borrower::Borrower(std::function<void(Borrower&)> life) : life_{std::move(life)} {  // NOLINT(*-member-init)
    const auto begin = [](void* self) {
        auto& borrower = *static_cast<Borrower*>(self);
        borrower.life_(borrower);
        return 1;
    };
    pid_ = check(::clone(begin, stack_.data() + stack_.size(), CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD,
                         this, nullptr, nullptr, &turn_),
                 "start the program");
    wait_while(child);
}

Borrower::~Borrower() {
    if (turn_ == gone) return;
    ::kill(pid_, SIGKILL);
    wait_while(parent);
}

void Borrower::pass_turn(Turn from, Turn to) {
    if (!turn_.compare_exchange_strong(from, to)) return;
    ::syscall(SYS_futex, &turn_, FUTEX_WAKE, 1);
    wait_while(to);
}

void Borrower::wait_while(Turn turn) {
    while (turn_ == turn) ::syscall(SYS_futex, &turn_, FUTEX_WAIT, turn, nullptr);
}

}  // namespace agentbox::sys
