#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/export.hpp>
#include <agentbox/recording.hpp>

namespace agentbox {

enum class Standing : std::uint8_t { provisional, trusted, quarantined };

AGENTBOX_API std::string_view to_string(Standing standing);

/// Throws PolicyError for any other name.
AGENTBOX_API Standing parse_standing(std::string_view name);

// Reads and changes the store that provisional.store names. docs/reference/platforms.md gives the rules.
namespace agents {

/// Identifies an agent. Standing is kept separately for each version and tenant.
struct Id {
    std::string agent{};
    std::string agent_version{};
    std::string tenant{};

    bool operator==(const Id&) const = default;
};

struct Record {
    Id id{};
    Standing standing = Standing::provisional;
    std::uint64_t clean_calls = 0;  ///< Consecutive clean calls while provisional.
    std::uint64_t refusals = 0;     ///< Refused attempts, counted against provisional.budget.

    bool operator==(const Record&) const = default;
};

struct Event {
    std::string time{};  ///< In UTC.
    Id id{};
    Standing standing = Standing::provisional;  ///< The new standing.
    std::string by{};                           ///< Who made the change. Empty if it was automatic.
    std::string reason{};
};

AGENTBOX_API std::vector<Record> list(const std::filesystem::path& store);

/// Every change of standing, oldest first.
AGENTBOX_API std::vector<Event> history(const std::filesystem::path& store);

/// Sets an agent's standing by hand, even if the agent has not been seen yet. Any standing but `quarantined`
/// refills its budget. The change goes in the store's history, and in `log` if one is given.
AGENTBOX_API void set(const std::filesystem::path& store, const Id& id, Standing standing,
                      std::string_view by, std::string_view reason = {}, const AuditLog& log = {});

}  // namespace agents
}  // namespace agentbox
