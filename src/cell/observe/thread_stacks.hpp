#pragma once

#include <cstdint>
#include <set>

#include "base/protocol/plan.hpp"
#include "cell/observe/notification.hpp"

namespace agentbox::cell {

/// Keeps threads' stacks at their usual size, although the main stack may grow within `limits.memory`.
///
/// glibc reads the limit on the stack as a program starts, and reserves that much for each thread. A program
/// that limits its own address space could then start none. So that first reading gives the usual limit.
class ThreadStacks {
public:
    ThreadStacks(const protocol::CellPlan& plan, int proc) : plan_{plan}, proc_{proc} {}

    /// Answers a prlimit64 that only reads the caller's limit on the stack.
    void answer(const Notification& notification);

private:
    bool is_first_reading(pid_t thread);

    const protocol::CellPlan& plan_;
    int proc_;

    /// The stack addresses of the programs seen so far. An address is new at each exec, and the same in a
    /// fork.
    std::set<std::uint64_t> started_;
};

}  // namespace agentbox::cell
