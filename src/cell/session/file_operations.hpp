#pragma once

#include "cell/init/worker.hpp"

namespace agentbox::cell::session {

/// Reads, writes, lists, removes or restores the path in its Start's argv, through the standard streams, and
/// exits with errno. It is a worker like any other, so it can do only what a program could.
[[noreturn]] void run_file_operation(Worker& worker);

}  // namespace agentbox::cell::session
