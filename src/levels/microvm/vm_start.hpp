#pragma once

#include <string>
#include <vector>

#include "base/sys/fd.hpp"
#include "levels/guest/engine_process.hpp"

namespace agentbox::levels {

struct StartedVm {
    EngineProcess vmm;
    sys::Fd line;
};

/// Replaces a VM that stalls as it boots. An emulated kernel measures its timer against the host's clock, and
/// if the host pauses it just then, it turns the timer off and waits for ever.
StartedVm start_vm(const std::vector<std::string>& argv, int host);

}  // namespace agentbox::levels
