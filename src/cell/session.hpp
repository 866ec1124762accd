#pragma once

#include "cell/program.hpp"

namespace agentbox::cell {

/// Runs steps as the host asks, until the session ends. No other process is left when it returns.
protocol::Exit serve_session(Setting& setting, protocol::ChannelFromCell& host, protocol::Start start,
                             const WorkerMain& warm_python);

}  // namespace agentbox::cell
