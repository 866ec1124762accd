#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/agents.hpp>
#include <agentbox/audit.hpp>

#include "cli/policy_flags.hpp"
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
