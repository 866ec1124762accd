#pragma once

#include "host/scheduler/backend.hpp"

namespace agentbox::host {

/// For isolation = "remote", where agentbox serve runs the calls.
BackendStarter plan_remote_backend(const Policy& policy, const Options& options);

}  // namespace agentbox::host
