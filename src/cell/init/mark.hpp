#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>

namespace agentbox::cell {

/// What the processes of one step of a session inherit and are known by: the value of RLIMIT_RSS, which the
/// kernel does not use and the filter keeps a program from changing.
enum class Mark : std::uint64_t {};

/// Process 0 is the caller.
inline bool try_mark(pid_t process, Mark mark) {
    const rlimit value{static_cast<rlim_t>(mark), static_cast<rlim_t>(mark)};
    return ::prlimit(process, RLIMIT_RSS, &value, nullptr) == 0;
}

}  // namespace agentbox::cell
