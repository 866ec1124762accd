#pragma once

#include <memory>

#include "cell/init/memory_meter.hpp"
#include "cell/observe/signal_sources.hpp"
#include "cell/walls/confine.hpp"

namespace agentbox::cell {

/// What init has once its walls are up.
struct Setting {
    const protocol::CellPlan& plan;
    View view;
    Retained retained;
    PrivateFolder folder;
    std::unique_ptr<SignalSources> signals = std::make_unique<SignalSources>(plan, retained.proc.get());
    std::unique_ptr<MemoryMeter> memory =
        std::make_unique<MemoryMeter>(plan, retained.proc.get(), std::move(retained.socket_diagnostics));
};

}  // namespace agentbox::cell
