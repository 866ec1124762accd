#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/policy.hpp>
#include <agentbox/recording.hpp>
#include <agentbox/result.hpp>
#include <agentbox/sandbox.hpp>

// Functions that read and append to an audit log. A log includes its rotated files.
namespace agentbox::audit {

/// Facts from outside a log to verify it against. A head is a record's "NUMBER:HASH".
struct Trust {
    std::vector<std::filesystem::path> keys{};  ///< If any, every record must be signed by one of them.
    /// Also accepted for reviews, findings and responses.
    std::vector<std::filesystem::path> reviewer_keys{};
    std::string head{};   ///< An earlier head, which the log must still hold.
    std::string after{};  ///< The head of rotated files that were removed.
};

struct AGENTBOX_API Integrity {
    std::uint64_t records = 0;
    std::string head{};
    std::vector<std::string> faults{};
    std::vector<std::string> notes{};  ///< What was not checked, or is unusual but no fault.

    [[nodiscard]] bool ok() const { return faults.empty(); }
    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
};

AGENTBOX_API Integrity verify(const std::filesystem::path& log, const Trust& trust = {});

/// Selects the records that match every field that is set.
struct Filter {
    std::string call_id{};  ///< A prefix is enough.
    std::string agent{};
    std::string tenant{};
    std::string task{};
    std::string type{};
    std::string outcome{};
    std::string severity{};  ///< The minimum severity.
    std::string since{};     ///< In UTC, as "2030-01-31" or "2030-01-31T09:30"; or how long ago, as "2h".
    std::string until{};
};

enum class Style : std::uint8_t { brief, full, json };

/// Calls `print` for each record, with text that is harmless on a terminal. Returns the number of lines that
/// were edited or are not records.
AGENTBOX_API std::uint64_t show(const std::filesystem::path& log, const Filter& filter, Style style,
                                const std::function<void(std::string_view)>& print);

struct AGENTBOX_API Replay {
    struct Difference {
        std::string field{};
        std::string recorded{};
        std::string replayed{};
    };

    Result result{};
    std::vector<Difference> differences{};
    std::vector<std::string> withheld{};  ///< Grants of the recorded call that `ceiling` does not allow.

    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
};

/// Runs a recorded call again, by default the last. The recorded policy can only narrow `ceiling`.
AGENTBOX_API Replay replay(const std::filesystem::path& log, std::string_view call_id = {},
                           const Policy& ceiling = {}, const Options& options = {});

// The next three functions append a record and return the new head. The first two need the log's `key`.

AGENTBOX_API std::string review_policy(const AuditLog& log, const Policy& policy, std::string_view by,
                                       std::string_view note = {});

AGENTBOX_API std::string record_finding(const AuditLog& log, std::string_view finding, std::string_view by,
                                        std::string_view fix = {});

/// `incident` may be a call's id, to respond to all of that call's incidents.
AGENTBOX_API std::string respond(const AuditLog& log, std::string_view incident, std::string_view by,
                                 std::string_view action);

struct AGENTBOX_API Proposal {
    Policy policy{};
    std::string diff{};                ///< Against the current policy. Empty if there is no change.
    std::vector<std::string> notes{};  ///< What was left out, and what the log cannot show.

    [[nodiscard]] std::string to_json() const;
};

/// Proposes the smallest policy that fits the calls whose start records match `filter`. Keys that the log
/// says nothing about keep their values from `current`. Nothing is written.
AGENTBOX_API Proposal learn(const std::filesystem::path& log, const Policy& current = {},
                            const Filter& filter = {});

/// Returns a report on the log as one self-contained HTML page.
AGENTBOX_API std::string report(const std::filesystem::path& log, const std::vector<Policy>& declared = {},
                                const Trust& trust = {});

/// Writes a page from report() atomically. An existing file is replaced only if it is an earlier report.
AGENTBOX_API void save_report(std::string_view page, const std::filesystem::path& file);

}  // namespace agentbox::audit
