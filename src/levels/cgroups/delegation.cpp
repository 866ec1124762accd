#include "levels/cgroups/delegation.hpp"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <thread>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/text.hpp"
#include "levels/cgroups/cgroup_plan.hpp"
#include "levels/cgroups/systemd_scope.hpp"

namespace agentbox::cgroups {
namespace {

constexpr const char* leaf = "agentbox-host";
constexpr auto longest_move = std::chrono::seconds{20};

/// A group can give controllers to its children only once its own processes are in one of them.
Delegation vacate(const std::string& group, std::initializer_list<pid_t> processes) {
    const auto folder = sys::join(group, leaf);
    if (::mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) sys::check(-1, "make a cgroup in {}", group);
    for (const pid_t pid : processes)
        sys::write_setting(AT_FDCWD, folder + "/cgroup.procs", std::to_string(pid));
    return {group};
}

Delegation move_host_to_leaf(const std::string& group) {
    if (sys::name_of(group) == leaf) return {sys::parent_of(group)};  // An earlier Sandbox has.
    const auto members = sys::try_read_file(group + "/cgroup.procs").value_or("");
    for (const auto member : sys::split(members, "\n")) {
        if (member == std::to_string(::getpid()) || member == std::to_string(::getppid())) continue;
        throw HostError{sys::format("process {} is in {} too", member, group)};
    }
    return vacate(group, {::getppid(), ::getpid()});
}

/// A file such as memory.max has one number, and cpu.max a share. "max" is no limit.
double amount_in(std::string_view text) {
    const auto words = sys::split(text, " \n");
    const auto number = words.empty() ? std::nullopt : sys::leading_number(words.front());
    if (!number) return std::numeric_limits<double>::infinity();
    return static_cast<double>(*number) /
           static_cast<double>(words.size() > 1 ? sys::leading_number(words[1]).value_or(1) : 1);
}

/// systemd gives every unit the same default for pids.max, so only a limit that the scope lacks counts.
std::map<std::string, std::string> limits_left_behind(const std::string& service, const std::string& scope) {
    std::map<std::string, std::string> limits;
    for (const char* file : {"memory.max", "memory.high", "pids.max", "cpu.max"}) {
        const auto read = [&](const std::string& group) {
            return sys::try_read_file(sys::join(group, file)).value_or("");
        };
        double tightest = amount_in(read(scope));
        for (auto group = service; !sys::is_within(scope, group); group = sys::parent_of(group)) {
            const auto text = read(group);
            if (amount_in(text) >= tightest) continue;
            tightest = amount_in(text);
            limits[file] = sys::trim(text);
        }
    }
    return limits;
}

Delegation await_scope(const std::string& name, const std::string& service) {
    for (const auto deadline = sys::Clock::now() + longest_move; sys::Clock::now() < deadline;) {
        const auto group = own_group("").value_or("");
        if (sys::name_of(group) == name)
            return {vacate(group, {::getpid()}).folder, true, limits_left_behind(service, group)};
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    throw HostError{"systemd did not start the scope " + name};
}

}  // namespace

std::optional<std::string> own_group(std::string_view controller) {
    static const auto mounts = sys::current_mounts();
    return group_folder(controller, sys::try_read_file("/proc/self/cgroup").value_or(""), mounts);
}

bool file_lists(const std::string& path, std::string_view word) {
    const auto text = sys::try_read_file(path).value_or("");
    const auto words = sys::split(text, " \n");
    return std::ranges::find(words, word) != words.end();
}

std::optional<Delegation> obtain_v2_group(const protocol::LimitPlan& limits) {
    if (!limits.cgroup.empty()) return Delegation{limits.cgroup};
    const auto group = own_group("");
    if (!group || own_group("memory")) return std::nullopt;
    // Only the root group can hold both this process and groups with controllers. It is used as it is.
    if (file_lists(*group + "/cgroup.subtree_control", "memory")) return Delegation{*group, false};
    if (limits.move_to_leaf) return move_host_to_leaf(*group);
    if (limits.quota) throw HostError{"none is delegated, and systemd would give each helper a scope apart"};
    if (const auto scope = request_scope(limits.runtime_folder, *group)) return await_scope(*scope, *group);
    if (::access(group->c_str(), W_OK) == 0)
        throw HostError{"this process's own group is writable, but has processes in it"};
    sys::check(-1, "write to {}", *group);
    return std::nullopt;
}

}  // namespace agentbox::cgroups
