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

// Reads and adds to an audit log. Each takes in the log's rotated parts too.
namespace agentbox::audit {

/// What is known about a log from outside it. A head is "NUMBER:HASH".
struct Trust {
    std::vector<std::filesystem::path> keys{};  ///< If any, every record must be signed by one of them.
    std::vector<std::filesystem::path> reviewer_keys{};  ///< Also good for reviews, findings and responses.
    std::string head{};                                  ///< An earlier head, which the log must still hold.
    std::string after{};                                 ///< The head of the parts that have been taken away.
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

/// A record must meet all that are set.
struct Filter {
    std::string call_id{};  ///< Its first characters are enough.
    std::string agent{};
    std::string tenant{};
    std::string task{};
    std::string type{};
    std::string outcome{};
    std::string severity{};  ///< This or worse.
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
    std::vector<std::string> withheld{};  ///< What the call had then, and `ceiling` does not give it now.

    [[nodiscard]] std::string to_text() const;
    [[nodiscard]] std::string to_json() const;
};

/// Runs a recorded call again under `ceiling`, which the log can only narrow. With no `call_id`, the last.
AGENTBOX_API Replay replay(const std::filesystem::path& log, std::string_view call_id = {},
                           const Policy& ceiling = {}, const Options& options = {});

// Each of these three adds a record, and returns the new head. The first two need the log's `key`.

AGENTBOX_API std::string review_policy(const AuditLog& log, const Policy& policy, std::string_view by,
                                       std::string_view note = {});

AGENTBOX_API std::string record_finding(const AuditLog& log, std::string_view finding, std::string_view by,
                                        std::string_view fix = {});

/// `incident` may be a call's id, for all of its incidents.
AGENTBOX_API std::string respond(const AuditLog& log, std::string_view incident, std::string_view by,
                                 std::string_view action);

struct AGENTBOX_API Proposal {
    Policy policy{};
    std::string diff{};                ///< From the current policy. Empty if there is no change.
    std::vector<std::string> notes{};  ///< What was left out, and what the log cannot show.

    [[nodiscard]] std::string to_json() const;
};

/// The smallest policy that fits the calls whose starts meet `filter`. What the log cannot show stays as it
/// is in `current`. It changes nothing.
AGENTBOX_API Proposal learn(const std::filesystem::path& log, const Policy& current = {},
                            const Filter& filter = {});

/// One HTML page that needs nothing else.
AGENTBOX_API std::string report(const std::filesystem::path& log, const std::vector<Policy>& declared = {},
                                const Trust& trust = {});

/// Writes such a page, whole or not at all. It replaces no file but an earlier report.
AGENTBOX_API void save_report(std::string_view page, const std::filesystem::path& file);

}  // namespace agentbox::audit
