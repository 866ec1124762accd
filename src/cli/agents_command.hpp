#pragma once

#include <string>

#include <agentbox/agents.hpp>

#include "cli/recording_flags.hpp"

namespace agentbox::cli {

/// `agentbox agents` and its subcommands.
class AgentsCommand {
public:
    AgentsCommand(CLI::App& app, RecordingFlags& recording);

    [[nodiscard]] bool was_chosen() const;
    void run() const;

private:
    CLI::App& add(const char* name, const char* help);

    CLI::App* command_;
    RecordingFlags& recording_;
    std::string store_;
    agents::Id id_;
    std::string author_;
    std::string reason_;
    bool json_ = false;
};

}  // namespace agentbox::cli
