#pragma once

#include "cell/worker.hpp"
#include "protocol/plan.hpp"
#include "sys/fd.hpp"

namespace agentbox::cell {

/// The whole life of a cell's first process: confine, run one program, report, exit.
[[noreturn]] void run_init(const protocol::CellPlan& plan, sys::Fd socket, const WorkerMain& worker_main);

}  // namespace agentbox::cell
