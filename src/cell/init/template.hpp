#pragma once

#include "base/protocol/spawner_messages.hpp"
#include "cell/init/init.hpp"

namespace agentbox::cell {

using ChannelFromTemplate = protocol::Channel<protocol::FromTemplate, protocol::ToTemplate>;

/// Reports `ready`, then clones a cell's init from this process for each request until the spawner is gone.
/// The process must have one thread and no privileges, and be in the read-only root or a signal scope.
[[noreturn]] void serve_cells(ChannelFromTemplate& spawner, const protocol::TemplateReady& ready,
                              const InitHooks& hooks);

}  // namespace agentbox::cell
