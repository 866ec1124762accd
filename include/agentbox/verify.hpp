#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>
#include <agentbox/sandbox.hpp>

namespace agentbox {

struct Probe {
    enum class Status : std::uint8_t {
        passed,
        failed,   ///< The forbidden action succeeded, or the probe could not tell.
        skipped,  ///< The probe does not apply to this host.
    };

    std::string group{};
    std::string name{};
    std::string promise{};
    Status status = Status::passed;
    std::string detail{};
};

AGENTBOX_API std::string_view to_string(Probe::Status status);

/// The kernel, or a runtime.
struct Component {
    std::string name{};
    std::string version{};
    std::optional<std::int64_t> age_days{};  ///< Days since it was built, if known.
};

struct AGENTBOX_API Verification {
    std::vector<Probe> probes{};
    std::vector<Component> components{};
    Enforced enforced{};

    /// No probe failed.
    [[nodiscard]] bool ok() const;
    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
    [[nodiscard]] std::string to_junit() const;
};

/// Tests the boundary of a policy on this host, with harmless probes against files and servers of its own.
/// The probes raise no incidents. If the options name an audit log, the outcome is recorded there.
AGENTBOX_API Verification verify(const Policy& policy = {}, const Options& options = {});

}  // namespace agentbox
