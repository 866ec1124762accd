#pragma once

#include <functional>
#include <map>

#include "cli/policy_flags.hpp"
#include "cli/recording_flags.hpp"

namespace agentbox::cli {

/// What each subcommand does, and the options that several of them share.
struct Commands {
    /// Runs after the arguments are parsed, and returns the exit status.
    using Action = std::function<int()>;

    CLI::App& add(CLI::App& parent, const char* name, const char* help, Action action);

    std::map<const CLI::App*, Action> actions;
    PolicyFlags policy;
    RecordingFlags recording;
    bool json = false;
};

void add_agents_commands(CLI::App& app, Commands& commands);
void add_audit_commands(CLI::App& app, Commands& commands);
void add_policy_commands(CLI::App& app, Commands& commands);

/// `build` and `image`.
void add_image_commands(CLI::App& app, Commands& commands);

/// `prepare`, `doctor` and `verify`.
void add_host_commands(CLI::App& app, Commands& commands);

/// `mcp` and `serve`. Their options are read here, as any command's, and the Python package does the rest.
void add_python_commands(CLI::App& app, Commands& commands);

}  // namespace agentbox::cli
