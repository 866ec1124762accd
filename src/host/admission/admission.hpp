#pragma once

#include <memory>
#include <mutex>

#include "features/agents/store.hpp"
#include "features/scan/code_reader.hpp"
#include "host/admission/tool_registry.hpp"
#include "host/planning/task.hpp"

namespace agentbox::host {

/// Decides, on the caller's thread, which policy a job gets and whether its code may run at all.
class Admission {
public:
    /// The references must outlive it. `store` is null if the policy names none.
    Admission(const Policy& ceiling, const Options& options, const ToolRegistry& manifests,
              const agents::Store* store)
        : ceiling_{ceiling}, options_{options}, manifests_{manifests}, store_{store} {}

    /// Nothing if the policy keeps no standing.
    [[nodiscard]] std::optional<Standing> standing_of(const Job& job) const;

    /// Nothing if it is the Sandbox's own.
    [[nodiscard]] std::optional<Policy> policy_for(const Job& job, std::optional<Standing> standing) const;

    /// Keeps a job's own inputs, timeouts and command within what its tool and standing get.
    void hold_within(Job& job, const Policy& policy, std::optional<Standing> standing) const;

    [[nodiscard]] Screening screen(const Job& job, const Policy& policy, std::optional<Standing> standing);

    /// It is made at first use.
    scanning::CodeReader& reader();

    void close();

private:
    const Policy& ceiling_;
    const Options& options_;
    const ToolRegistry& manifests_;
    const agents::Store* store_;

    std::mutex mutex_;
    std::unique_ptr<scanning::CodeReader> reader_;
    bool is_closed_ = false;
};

inline constexpr const char* quarantine_notice = "its agent is quarantined, until a person lifts that";

}  // namespace agentbox::host
