#pragma once

#include "cell/init/program.hpp"

namespace agentbox::cell::session {

/// Runs a session's steps until it ends, and then kills all that they left running. `warm_python` is empty
/// unless init is a fork of an interpreter.
void serve(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& warm_python);

}  // namespace agentbox::cell::session
