#pragma once

#include <optional>
#include <string>

#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>

#include "cli/overlay_flags.hpp"
#include "cli/recording_flags.hpp"

namespace agentbox::cli {

inline constexpr int own_failure = 125;

struct OutputFlags {
    std::optional<std::string> output_folder;
    bool overwrite = false;
    bool json = false;
    OverlayFlags overlay;
};

/// The command's exit status. A program that succeeded still fails the command if its output was not all
/// delivered.
int exit_status(const Result& result, bool is_delivered = true);

/// Describes a violation in one line.
std::string describe(const Violation& violation);

/// Whether a job is to have a terminal of its own, and for how long.
struct TerminalUse {
    bool is_wanted = false;
    std::optional<Duration> timeout{};  ///< Replaces limits.timeout, if the job does get one.
};

/// A command gets a terminal if all three streams are one. Otherwise they must stay apart, and exact.
TerminalUse terminal_use(const Policy& policy, const PolicyFlags& policy_flags,
                         const OutputFlags& output_flags);

/// Runs one job with this process's standard streams, and returns the exit status, as timeout(1) would.
int execute(const Policy& policy, const RecordingFlags& recording, Job job, const OutputFlags& output_flags,
            const ProtectedPaths& protected_paths, const TerminalUse& terminal = {});

/// Runs bash in a session, on a terminal if this process has one. Returns the exit status.
int run_shell(const Policy& policy, const RecordingFlags& recording, const OverlayFlags& overlay,
              const ProtectedPaths& protected_paths);

}  // namespace agentbox::cli
