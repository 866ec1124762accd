#pragma once

#include <optional>

#include "cell/observe/stopped_thread.hpp"

// The kernel drops an ignored signal, such as the usual SIGCHLD, unless its target is traced. Then the signal
// ends a wait, or cuts a write short. These functions say how to carry such a call on.
namespace agentbox::cell {

/// Whether it is a wait with no timeout that has failed with EINTR, and can simply be made again.
bool is_cut_wait(const SystemCall& call);

/// If it has written only a part, the call that writes the next piece.
std::optional<SystemCall> rest_of_write(const StoppedThread& thread, const SystemCall& call);

}  // namespace agentbox::cell
