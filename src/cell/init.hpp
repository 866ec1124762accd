#pragma once

#include <functional>

#include "cell/confine.hpp"
#include "cell/worker.hpp"
#include "protocol/plan.hpp"
#include "sys/fd.hpp"

namespace agentbox::cell {

/// What the init of an engine's outer cell does in place of running a program. It confines itself.
using Bridge = std::function<void(const protocol::CellPlan&, Materials, protocol::ChannelFromCell&)>;

/// What sets one template's cells apart. A native cell has neither.
struct Duties {
    WorkerMain worker_main{};
    Bridge bridge{};
};

/// The whole life of a cell's first process: confine, run one program, report, exit.
[[noreturn]] void run_init(const protocol::CellPlan& plan, sys::Fd socket, const Duties& duties);

// Its parts, for an init that no template has cloned.
void leave_template(int socket);
Materials receive_materials(protocol::ChannelFromCell& host, bool has_mounts);
[[noreturn]] void serve(const protocol::CellPlan& plan, Materials materials, Retained retained,
                        protocol::ChannelFromCell& host, const WorkerMain& worker_main);

}  // namespace agentbox::cell
