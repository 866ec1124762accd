#pragma once

#include <sys/types.h>

#include <cstdint>

#include "protocol/plan.hpp"

// The processes of one step of a session are known by a mark that they inherit: the value of RLIMIT_RSS,
// which the kernel does not use and the filter keeps a program from changing. Init can only lower it, so
// marks count down.
namespace agentbox::cell {

enum class Mark : std::uint64_t {};

class Marks {
public:
    Marks();
    Mark next() { return Mark{--last_}; }

private:
    std::uint64_t last_;
};

/// Process 0 is the caller.
bool try_mark(pid_t process, Mark mark);

/// Kills each process that has the mark, but for `spared`. Returns whether it found one alive.
bool kill_marked(const protocol::CellPlan& plan, int proc, Mark mark, pid_t spared);

}  // namespace agentbox::cell
