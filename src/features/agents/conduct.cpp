#include "features/agents/conduct.hpp"

#include <algorithm>
#include <array>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"

namespace agentbox {
namespace {

constexpr std::array standings{"provisional", "trusted", "quarantined"};
constexpr std::uint64_t most_counted = 1'000'000'000'000;  // The count comes from a cell, so it is bounded.

}  // namespace

std::string_view to_string(Standing standing) {
    return standings.at(static_cast<std::size_t>(standing));
}

Standing parse_standing(std::string_view name) {
    const auto* found = std::ranges::find(standings, name);
    if (found != standings.end()) return static_cast<Standing>(found - standings.begin());
    throw PolicyError{sys::format("standing: there is no {}; {}", sys::quoted(name),
                                  sys::suggest(name, {standings.begin(), standings.end()}))};
}

std::string agents::judge(Record& record, const Conduct& conduct, const Provisional& rules) {
    const auto become = [&](Standing standing, std::string reason) {
        record.standing = standing;
        return reason;
    };
    record.refusals = std::min(record.refusals + std::min(conduct.refusals, most_counted), most_counted);
    if (conduct.refusals > 0) record.clean_calls = 0;
    if (record.standing == Standing::quarantined) return {};
    if (conduct.worst == Severity::critical) return become(Standing::quarantined, "a critical violation");
    if (rules.budget && record.refusals >= *rules.budget)
        return become(Standing::quarantined,
                      sys::format("its budget of {} refused attempts is spent", *rules.budget));
    if (record.standing == Standing::trusted)
        return conduct.worst == Severity::high ? become(Standing::provisional, "a high violation") : "";
    if (!conduct.is_clean_call || ++record.clean_calls < rules.promote_after.value_or(most_counted))
        return {};
    return become(Standing::trusted, sys::format("{} clean calls in a row", record.clean_calls));
}

}  // namespace agentbox
