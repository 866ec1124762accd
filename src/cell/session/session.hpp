#pragma once

#include "cell/init/program.hpp"

namespace agentbox::cell::session {

/// A `SessionMain`.
protocol::Exit serve(Setting& setting, protocol::ChannelFromCell& host, protocol::Start start,
                     const WorkerMain& warm_python);

}  // namespace agentbox::cell::session
