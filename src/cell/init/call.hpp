#pragma once

#include "cell/init/program.hpp"

namespace agentbox::cell {

/// Runs the one program of a cell that is not a session, kills all that it started, and returns its files.
/// With `python`, that interpreter is started ahead of the call, and runs it.
void serve_call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main,
                const std::optional<protocol::PythonPlan>& python);

}  // namespace agentbox::cell
