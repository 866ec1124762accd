#pragma once

#include "cell/init/program.hpp"
#include "cell/init/streams.hpp"
#include "cell/observe/observer.hpp"

namespace agentbox::cell {

/// Runs a cell's one program to its end, and kills all that it started. Returns an Exit, or why it did not
/// start.
protocol::FromCell supervise(const Setting& setting, protocol::ChannelFromCell& host, Program& program,
                             Streams& streams, Observer& observer, const protocol::Start& start);

}  // namespace agentbox::cell
