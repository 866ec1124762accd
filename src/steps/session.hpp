#pragma once

#include "cell/program.hpp"

namespace agentbox::cell::steps {

/// A `SessionMain`.
protocol::Exit serve(Setting& setting, protocol::ChannelFromCell& host, protocol::Start start,
                     const WorkerMain& warm_python);

}  // namespace agentbox::cell::steps
