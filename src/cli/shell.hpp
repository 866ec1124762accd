#pragma once

#include "cli/overlay_flags.hpp"
#include "cli/recording_flags.hpp"

namespace agentbox::cli {

/// Runs bash in a session, on a terminal if this process has one. Returns the exit status.
int run_shell(const Policy& policy, const RecordingFlags& recording, const OverlayFlags& overlay,
              const ProtectedPaths& protected_paths);

}  // namespace agentbox::cli
