#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/job.hpp>
#include <agentbox/result.hpp>

#include <agentbox/agents.hpp>
#include "base/protocol/cell_messages.hpp"
#include "base/protocol/layout.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "features/masking/redaction.hpp"
#include "features/overlay/baseline.hpp"
#include "host/local/secrets.hpp"

namespace agentbox::host {

/// One program, in one cell.
struct Step {
    protocol::CellSpec cell;
    protocol::Start start;
    std::optional<protocol::Start> start_if_cold;  ///< For a warm step, should there be no template.
    std::optional<Duration> timeout;
    bool compiles = false;
};

/// One run of a compiler, which several tasks may share. Only the engine's thread looks inside.
struct Compilation {
    bool is_under_way = false;
    std::unique_ptr<Result> result;
    std::vector<protocol::Attempt> attempts;
    std::function<void(const Result&)> keep{};  ///< For a cache that outlasts the Sandbox.
};

class ProxyProcess;
class Realm;
class SessionState;

/// What a call or session has of a policy's network, secrets and data-loss rules. Most have none of it.
struct Egress {
    ProxyProcess* proxy = nullptr;
    const egress::Redaction* redaction = nullptr;
    TaskSecrets secrets{};
};

/// What was found out about a job before it could run.
struct Screening {
    std::optional<Standing> standing{};
    std::optional<ScanReport> scan{};
    std::vector<std::string> credentials{};  ///< To be kept out of its records.
    std::string refusal{};                   ///< Why it is blocked, if it is.
};

/// What is asked of a server. docs/serve.md lists the actions.
struct RemoteRequest {
    std::string action;
    std::string frames{};
    std::string trunk{};  ///< For a branch, the server's name for the session that it copies.
};

/// For the audit log, and for a server.
inline const char* name_of(protocol::Action errand) {
    switch (errand) {
        case protocol::Action::read_file:
            return "read_file";
        case protocol::Action::write_file:
            return "write_file";
        case protocol::Action::list_folder:
            return "list_files";
        case protocol::Action::finish_restore:
            return "finish_restore";
        case protocol::Action::nothing:
            return "nothing";
        default:
            return "remove";
    }
}

/// A job that has been checked, with every choice made.
struct Task {
    std::shared_ptr<Realm> realm;
    Screening screening;
    std::vector<Step> steps;
    std::optional<RemoteRequest> remote;
    Files files;
    std::string source_file;  ///< Empty for exec.
    std::string source;
    Limits limits;
    std::optional<Severity> stop_on;
    std::array<bool, 2> streamed{};
    std::shared_ptr<Compilation> compilation;  ///< If the first step compiles.
    std::optional<std::string> expected;
    Compare compare{};
    std::string build = layout::build;  ///< Where what was compiled goes.

    std::shared_ptr<SessionState> occupancy;  ///< Of the session that this is, or is a step of.
    std::shared_ptr<overlay::Tree> tree;      ///< Gets all that comes back, if the harvest is everything.
    std::map<std::string, overlay::Tree::Entry> nodes;  ///< Put in the cell first, by their whole paths.
    std::string request;                                ///< For a session's interpreter.

    std::shared_ptr<const Egress> egress;
    std::optional<protocol::Rules> tightening;  ///< Of its session's network.
    bool stays_inside = false;  ///< Its files go only to another cell, so they are not masked.

    [[nodiscard]] bool is_session() const {
        return !steps.empty() && steps.front().start.action == protocol::Action::session;
    }
    [[nodiscard]] bool is_step() const { return occupancy && !is_session(); }
};

}  // namespace agentbox::host
