#pragma once

#include <string>
#include <vector>

#include "cli/policy_flags.hpp"
#include "cli/recording_flags.hpp"

namespace agentbox::cli {

/// `mcp` and `serve`. Their options are read here, as any command's, and the Python package does the rest.
class PythonCommands {
public:
    PythonCommands(CLI::App& app, PolicyFlags& policy, RecordingFlags& recording);

    [[nodiscard]] bool was_chosen() const;

    /// Replaces this process with Python, so that signals and streams reach it directly.
    [[noreturn]] void run() const;

private:
    const PolicyFlags& policy_;
    const RecordingFlags& recording_;
    CLI::App* mcp_;
    CLI::App* serve_;
    std::vector<std::string> preload_;
    std::vector<std::string> tenant_tokens_;
    std::string listen_ = "127.0.0.1:8080";
    std::string certificate_;
    std::string key_;
    std::string max_body_ = "128MiB";
    bool insecure_ = false;
    bool once_ = false;
    int parallel_ = 0;
    int queue_ = 1024;
    int sessions_ = 64;
};

}  // namespace agentbox::cli
