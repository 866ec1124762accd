#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <agentbox/grants.hpp>
#include <agentbox/job_names.hpp>

#include "base/sys/immovable.hpp"
#include "features/agents/store.hpp"
#include "features/scan/code_reader.hpp"
#include "host/admission/derived_policies.hpp"

namespace agentbox::host {

/// A Sandbox's registered tools, as a lock-free, append-only list, because a fork could inherit a held lock.
/// The newest entry for a name wins.
class ToolRegistry {
public:
    ToolRegistry() = default;
    ~ToolRegistry();
    AGENTBOX_IMMOVABLE(ToolRegistry);

    /// An empty `manifest` unregisters the name.
    void set(const std::string& name, std::optional<Manifest> manifest);

    /// Throws PolicyError for an unknown name. The manifest lasts as long as the registry.
    [[nodiscard]] const Manifest& at(const std::string& name) const;

private:
    struct Node {
        std::string name;
        std::optional<Manifest> manifest;
        const Node* older;
    };

    [[nodiscard]] const Node* find(const std::string& name) const;

    std::atomic<const Node*> newest_ = nullptr;
};

/// The results of the checks made on a job before it runs.
struct Screening {
    std::optional<Standing> standing{};
    std::optional<ScanReport> scan{};
    std::vector<std::string> credentials{};  ///< Found in the job's code. Kept out of the audit log.
    std::string refusal{};                   ///< Why the job is blocked. Empty if it may run.
};

/// Whose standing applies to a job with these names.
inline agents::Id agent_of(const detail::JobNames& names) {
    return {names.agent, names.agent_version, names.tenant};
}

/// Decides, on the caller's thread, which policy a job gets and whether its code may run at all.
class Admission {
public:
    /// The references must outlive it. `store` is null if the policy names none.
    Admission(const Policy& ceiling, const Options& options, const ToolRegistry& tools,
              const agents::Store* store)
        : ceiling_{ceiling}, options_{options}, tools_{tools}, store_{store} {}

    /// Empty if the policy keeps no standing.
    [[nodiscard]] std::optional<Standing> standing_of(const Job& job) const;

    /// Null if the job gets the Sandbox's own policy.
    [[nodiscard]] std::shared_ptr<const Policy> policy_for(const Job& job, std::optional<Standing> standing);

    /// Keeps a job's own inputs, timeouts and command within what its tool and standing get.
    void narrow_job(Job& job, const Policy& policy, std::optional<Standing> standing) const;

    /// Runs the scan and the review, if there are any.
    [[nodiscard]] Screening screen(const Job& job, const Policy& policy, std::optional<Standing> standing);

    /// Starts the scan's own Sandbox at first use.
    scanning::CodeReader& code_reader();

    void close();

private:
    const Policy& ceiling_;
    const Options& options_;
    const ToolRegistry& tools_;
    const agents::Store* store_;
    DerivedPolicies derived_{ceiling_};

    std::mutex mutex_;
    std::unique_ptr<scanning::CodeReader> code_reader_;
    bool is_closed_ = false;
};

inline constexpr const char* quarantine_notice = "its agent is quarantined, until a person lifts that";

}  // namespace agentbox::host
