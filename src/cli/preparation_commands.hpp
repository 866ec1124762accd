#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/policy_flags.hpp"

namespace agentbox::cli {

/// `agentbox prepare` and `agentbox image`.
class PreparationCommands {
public:
    PreparationCommands(CLI::App& app, PolicyFlags& flags);

    [[nodiscard]] bool was_chosen() const;
    void run() const;

private:
    CLI::App* prepare_;
    CLI::App* image_;
    PolicyFlags& flags_;
    std::string level_;
    std::optional<std::string> path_;
    std::string runtime_ = "python";
    std::vector<std::string> packages_;
};

}  // namespace agentbox::cli
