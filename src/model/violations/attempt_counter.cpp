#include "model/violations/attempt_counter.hpp"

#include <algorithm>
#include <limits>

namespace agentbox::violations {

const Attempt* AttemptCounter::add(Attempt attempt) {
    constexpr std::string_view gap = "...";
    std::string& target = attempt.target;
    if (target.size() > longest_target)  // Both ends of a path matter.
        target.replace(longest_target / 2, target.size() - longest_target + gap.size(), gap);

    const auto find = [&] {
        return std::ranges::find_if(entries_, [&](const Attempt& each) {
            return each.rule == attempt.rule && each.target == target;
        });
    };
    auto entry = find();
    if (entry == entries_.end() &&
        std::ranges::count(entries_, attempt.rule, &Attempt::rule) >= std::ptrdiff_t{most_targets}) {
        target = others;
        entry = find();
    }
    if (entry == entries_.end()) return &entries_.emplace_back(std::move(attempt));
    entry->count += std::min(attempt.count, std::numeric_limits<std::uint64_t>::max() - entry->count);
    return nullptr;
}

}  // namespace agentbox::violations
