#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/audit.hpp>

#include "cli/policy_flags.hpp"

namespace agentbox::cli {

/// `agentbox audit` and its subcommands.
class AuditCommand {
public:
    AuditCommand(CLI::App& app, PolicyFlags& policy);

    [[nodiscard]] bool was_chosen() const;

    /// Returns the exit status.
    [[nodiscard]] int run() const;

private:
    CLI::App& add(const char* name, const char* help);
    void add_trust(CLI::App& command);
    void add_author(CLI::App& command);
    void add_show();
    void add_review();

    void show() const;
    void report() const;
    [[nodiscard]] std::string add_statement(const std::string& name) const;

    CLI::App* audit_;
    PolicyFlags& policy_;
    std::string log_;
    bool json_ = false;
    bool full_ = false;
    audit::Trust trust_;
    audit::Filter filter_;
    std::string subject_;  ///< The id of a call or an incident.
    std::string key_;
    std::string author_;
    std::string remark_;
    std::optional<std::string> finding_;
    std::vector<std::filesystem::path> declared_;
    std::optional<std::string> output_;
};

}  // namespace agentbox::cli
