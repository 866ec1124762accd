#pragma once

#include <string>
#include <vector>

#include "isolation/guest/engine_process.hpp"
#include "sys/fd.hpp"

namespace agentbox::isolation {

struct StartedVm {
    EngineProcess vmm;
    sys::Fd line;
};

/// Replaces a VM that stalls as it boots. An emulated kernel measures its timer against the host's clock, and
/// if the host pauses it just then, it turns the timer off and waits for ever.
StartedVm start_vm(const std::vector<std::string>& argv, int host);

}  // namespace agentbox::isolation
