#pragma once

#include <memory>

#include "cell/files/link_calls.hpp"
#include "cell/init/memory_meter.hpp"
#include "cell/init/private_network.hpp"
#include "cell/init/watchdog.hpp"
#include "cell/observe/disk_space.hpp"
#include "cell/observe/signal_sources.hpp"
#include "cell/walls/confine.hpp"

namespace agentbox::cell {

class WriteBack;

/// The state that init shares among its parts, once it is confined.
struct CellContext {
    const protocol::CellPlan& plan;
    View view;
    InitHandles handles;
    PrivateFolder folder;
    std::string workspace;  ///< As the cell's programs name it.
    /// Null unless the cell has folders of `write`.
    std::shared_ptr<WriteBack> write_back{};
    std::unique_ptr<PrivateNetwork> network = std::make_unique<PrivateNetwork>();
    std::unique_ptr<SignalSources> signals = std::make_unique<SignalSources>(plan, handles.proc.get());
    std::unique_ptr<MemoryMeter> memory =
        std::make_unique<MemoryMeter>(plan, handles.proc.get(), std::move(handles.socket_diagnostics));
    std::unique_ptr<Watchdog> watchdog = std::make_unique<Watchdog>(
        plan, handles.proc.get(), *memory, folder.path(), handles.mounts.storage.get());
    std::unique_ptr<DiskSpace> disk = std::make_unique<DiskSpace>(plan, handles.mounts.storage.get());
    std::unique_ptr<LinkCalls> link_calls = std::make_unique<LinkCalls>(handles.proc.get());
    pid_t interpreter = 0;  ///< A session's Python, while it lives.
};

}  // namespace agentbox::cell
