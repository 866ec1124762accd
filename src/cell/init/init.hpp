#pragma once

#include <functional>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "cell/init/program.hpp"
#include "cell/walls/confine.hpp"

namespace agentbox::cell {

/// What the init of an engine's outer cell does in place of running a program. It confines itself.
using Bridge = std::function<void(const protocol::CellPlan&, Materials, protocol::ChannelFromCell&)>;

/// Runs a session's steps until it ends. No other process is left when it returns.
using SessionMain = protocol::Exit (&)(Setting&, protocol::ChannelFromCell&, protocol::Start,
                                       const WorkerMain&);

/// What init does that a single native call needs none of.
struct Duties {
    SessionMain session_main;
    WorkerMain worker_main{};
    Bridge bridge{};
};

/// The whole life of a cell's first process: confine, run one program, report, exit.
[[noreturn]] void run_init(const protocol::CellPlan& plan, sys::Fd socket, const Duties& duties);

// Its parts, for an init that no template has cloned.
void leave_template(int socket);
Materials receive_materials(protocol::ChannelFromCell& host, bool has_mounts);
[[noreturn]] void serve(const protocol::CellPlan& plan, Materials materials, Retained retained,
                        protocol::ChannelFromCell& host, const Duties& duties);

}  // namespace agentbox::cell
