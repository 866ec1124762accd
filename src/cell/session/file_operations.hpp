#pragma once

#include "cell/init/egress_setup.hpp"
#include "cell/init/worker.hpp"

namespace agentbox::cell::session {

/// A WorkerMain that reads, writes, lists, removes, packs or restores the path in its Start's argv. Data goes
/// through the standard streams, and the exit code is errno. As an ordinary worker, it can do only what a
/// program could.
[[noreturn]] void run_file_operation(Worker& worker, const Additions& additions);

}  // namespace agentbox::cell::session
