#pragma once

#include <functional>

#include "base/protocol/plan.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/fd.hpp"
#include "cell/init/program.hpp"
#include "cell/walls/confine.hpp"

namespace agentbox::cell {

/// What the init of an engine's outer cell does in place of running a program. It must confine itself.
using Bridge = std::function<void(const protocol::CellPlan&, CellResources, protocol::ChannelFromCell&)>;

/// Where one kind of init differs from the native one. Each may be empty.
struct InitHooks {
    WorkerMain worker_main{};
    Bridge bridge{};
};

/// Tells the host whether to try again, if a cell or a template could not be started.
protocol::Failure explain_build_failure(const protocol::CellPlan& plan, const std::exception& error);

/// The whole life of a cell's first process: confine, run one program, report, exit.
[[noreturn]] void run_init(const protocol::CellPlan& plan, sys::Fd socket, const InitHooks& hooks);

// The parts of run_init, for an init that is not cloned from a template.
void reset_inherited_state(int socket);
CellResources receive_resources(protocol::ChannelFromCell& host, bool has_mounts);
CellResources take_resources(const protocol::Build& build, protocol::ChannelFromCell& host, bool has_mounts);
[[noreturn]] void serve(const protocol::CellPlan& plan, CellResources resources, InitHandles handles,
                        protocol::ChannelFromCell& host, const WorkerMain& worker_main = {});

using ChannelFromTemplate = protocol::Channel<protocol::FromTemplate, protocol::ToTemplate>;

/// Reports `ready`, then clones a cell's init from this process for each request until the spawner is gone.
/// The process must have one thread, and be in the read-only root or a signal scope. It has no privileges,
/// unless the plan has users.
[[noreturn]] void serve_cells(ChannelFromTemplate& spawner, const protocol::TemplateReady& ready,
                              const InitHooks& hooks);

}  // namespace agentbox::cell
