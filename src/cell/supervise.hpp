#pragma once

#include "cell/observer.hpp"
#include "cell/program.hpp"
#include "cell/watchdog.hpp"
#include "protocol/cell_messages.hpp"

namespace agentbox::cell {

/// Starts the program and relays its streams until it ends or is stopped, then kills all that is left.
/// Returns an Exit, or the Failure that kept it from starting.
protocol::FromCell supervise(protocol::ChannelFromCell& host, Program& program, const protocol::Start& start,
                             Watchdog* watchdog, Observer& observer);

}  // namespace agentbox::cell
