#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/protocol/plan.hpp"

namespace agentbox::cgroups {

/// The folder of this process's group for a v1 controller, or for v2 if that is empty.
std::optional<std::string> own_group(std::string_view controller);

/// Whether a file such as cgroup.controllers has this word.
bool file_lists(const std::string& path, std::string_view word);

struct Delegation {
    std::string folder;
    bool may_enable_controllers = true;

    /// The tightest limits on the host's own service, by file. A new systemd scope is outside them.
    std::map<std::string, std::string> limits_left_behind{};
};

/// Returns a v2 group with no process of its own, under which cells can be made, or nothing if the host has
/// no v2 controllers. It may move this process, but moves the host only if the plan says so.
std::optional<Delegation> obtain_v2_group(const protocol::LimitPlan& limits);

}  // namespace agentbox::cgroups
