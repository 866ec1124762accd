#include "levels/seccomp/number_search.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <limits>
#include <span>
#include <vector>

#include <agentbox/error.hpp>

namespace agentbox::levels::seccomp {
namespace {

using OptionalAction = ActionsByNumber::mapped_type;

/// From `first` up to the next run.
struct NumberRun {
    std::uint32_t first;
    OptionalAction action;
};

std::vector<NumberRun> runs_of(const ActionsByNumber& actions, std::uint32_t otherwise) {
    std::vector<NumberRun> runs;
    const auto add = [&](std::uint32_t first, OptionalAction action) {
        if (runs.empty() || runs.back().action != action) runs.push_back({first, action});
    };
    std::uint32_t next = 0;
    for (const auto& [number, action] : actions) {
        if (number > next) add(next, otherwise);
        add(number, action);
        next = number + 1;
    }
    add(next, std::nullopt);
    return runs;
}

/// BPF jumps only forwards, so this is written from its end. A place is a distance from there.
class BackwardsProgram {
public:
    using Place = std::size_t;

    Place add(sock_filter step) {
        steps_.push_back(step);
        return steps_.size();
    }

    Place add_jump(std::uint16_t test, std::uint32_t value, Place if_so, Place if_not) {
        return add(BPF_JUMP(BPF_JMP | test | BPF_K, value, distance_to(if_so), distance_to(if_not)));
    }

    /// Call it for each action before `add_search`, so that all runs with one action share its return.
    Place place_of(OptionalAction action) {
        if (!action) return 0;
        Place& place = returns_[*action];
        if (place == 0) place = add(BPF_STMT(BPF_RET | BPF_K, *action));
        return place;
    }

    Place add_search(std::span<const NumberRun> runs) {
        if (runs.size() == 1) return place_of(runs.front().action);
        const auto upper = runs.subspan(runs.size() / 2);
        const Place if_upper = add_search(upper);
        return add_jump(BPF_JGE, upper.front().first, if_upper, add_search(runs.first(runs.size() / 2)));
    }

    [[nodiscard]] std::string bytes() const {
        const std::vector<sock_filter> forwards{steps_.rbegin(), steps_.rend()};
        return {reinterpret_cast<const char*>(forwards.data()), forwards.size() * sizeof(sock_filter)};
    }

private:
    [[nodiscard]] std::uint8_t distance_to(Place place) const {
        const auto distance = steps_.size() - place;
        if (distance > std::numeric_limits<std::uint8_t>::max())
            throw HostError{"cannot compile the seccomp filter: it has too many runs of system calls"};
        return static_cast<std::uint8_t>(distance);
    }

    std::vector<sock_filter> steps_;
    std::map<std::uint32_t, Place> returns_;
};

}  // namespace

std::string search_by_number(const ActionsByNumber& actions, std::uint32_t otherwise, std::uint32_t abi) {
    const auto runs = runs_of(actions, otherwise);
    BackwardsProgram program;
    for (const auto& run : runs) program.place_of(run.action);
    program.add_search(runs);
    const auto search = program.add(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
    program.add_jump(BPF_JEQ, abi, search, program.place_of(std::nullopt));
    program.add(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)));
    return program.bytes();
}

}  // namespace agentbox::levels::seccomp
