#pragma once

#include <optional>
#include <string>

#include <agentbox/audit.hpp>

#include "cli/policy_flags.hpp"

namespace agentbox::cli {

/// `agentbox policy` and its subcommands.
class PolicyCommand {
public:
    PolicyCommand(CLI::App& app, PolicyFlags& flags);

    [[nodiscard]] bool was_chosen() const;

    /// Returns the exit status.
    [[nodiscard]] int run() const;

private:
    CLI::App& add(const char* name, const char* help);
    [[nodiscard]] int check(const Policy& policy) const;
    void learn(const Policy& policy) const;

    CLI::App* command_;
    PolicyFlags& flags_;
    bool json_ = false;
    bool whole_ = false;
    std::optional<std::string> tool_;
    std::optional<std::string> tenant_;
    bool provisional_ = false;
    std::string log_;
    audit::Filter filter_;
};

}  // namespace agentbox::cli
