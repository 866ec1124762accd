#include "levels/cgroups/delegation.hpp"

#include <sys/file.h>
#include <systemd/sd-bus.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <random>
#include <thread>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/shared_library.hpp"
#include "base/sys/text.hpp"
#include "levels/cgroups/cgroup_plan.hpp"

namespace agentbox::cgroups {
namespace {

constexpr std::string_view prefix = "agentbox-cells-";
constexpr std::string_view shared_prefix = "agentbox-tenant-";

/// The kernel refuses to remove a group that has a process in it, so this harms nothing that lives.
bool remove_with_children(int folder, const std::string& path) {
    try {
        for (const auto& name : sys::list_folder(folder)) {
            if (name.find('.') == std::string::npos) ::unlinkat(folder, name.c_str(), AT_REMOVEDIR);
        }
    } catch (const std::system_error&) {
        return true;  // Somebody else has just removed it.
    }
    return ::rmdir(path.c_str()) == 0 || errno != EBUSY;
}

/// A shared group may have been removed, and made again, since it was opened.
bool is_at(int folder, const std::string& path) {
    const auto named = sys::try_status(path);
    return named && named->st_ino == sys::status_of(folder).st_ino;
}

sys::Fd try_lock(const std::string& path) {
    sys::Fd folder{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0) folder.close();
    return folder;
}

void remove_abandoned(const std::string& parent) {
    for (const auto& name : sys::list_folder(parent)) {
        if (!name.starts_with(prefix) && !name.starts_with(shared_prefix)) continue;
        const auto path = sys::join(parent, name);
        const auto abandoned = try_lock(path);
        if (!abandoned || !is_at(abandoned.get(), path)) continue;
        if (name.starts_with(shared_prefix)) remove_abandoned(path);
        remove_with_children(abandoned.get(), path);
    }
}

}  // namespace

OwnedGroup::OwnedGroup(const std::string& parent) {
    remove_abandoned(parent);
    // Another process may remove it as abandoned before it is locked.
    for (int attempts = 10; attempts > 0; --attempts) {
        path_ = sys::format("{}/{}{}-{:08x}", parent, prefix, ::getpid(), std::random_device{}());
        sys::check(::mkdir(path_.c_str(), 0755), "make a cgroup in {}", parent);
        folder_ = try_lock(path_);
        if (folder_ && sys::try_status(path_)) return;
    }
    sys::check(-1, "lock a cgroup in {}", parent);
}

OwnedGroup::OwnedGroup(const std::string& parent, const std::string& shared_name)
    : path_{sys::format("{}/{}{}", parent, shared_prefix, shared_name)}, is_shared_{true} {
    remove_abandoned(parent);
    for (int attempts = 100; attempts > 0; --attempts) {
        if (::mkdir(path_.c_str(), 0755) != 0 && errno != EEXIST)
            sys::check(-1, "make a cgroup in {}", parent);
        folder_ = sys::Fd{::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
        if (folder_ && ::flock(fd(), LOCK_SH) == 0 && is_at(fd(), path_)) return;
    }
    sys::check(-1, "lock a cgroup in {}", parent);
}

OwnedGroup::~OwnedGroup() {
    // A failed flock drops the old lock, so if two release it at once, the second succeeds.
    if (is_shared_ && folder_) {
        if (::flock(fd(), LOCK_EX | LOCK_NB) == 0) ::rmdir(path_.c_str());
        return;
    }
    for (int attempts = 1000; folder_ && attempts > 0 && !remove_with_children(fd(), path_); --attempts) {
        std::this_thread::sleep_for(std::chrono::milliseconds{2});  // Its last process is still dying.
    }
}

namespace {

#define SYSTEMD(function) systemd.find<decltype(function)>(#function)

/// A D-Bus address may hold any byte as %xx.
std::string bus_address(std::string_view socket) {
    std::string address = "unix:path=";
    for (const char byte : socket) address += sys::format("%{:02x}", static_cast<unsigned char>(byte));
    return address;
}

/// A user's manager has slices of its own, beneath its service.
std::string slice_of(const std::string& group) {
    const bool is_root = ::geteuid() == 0;
    std::string slice = is_root ? "system.slice" : "app.slice";
    bool is_users = false;
    for (const auto unit : sys::split(group, "/")) {
        is_users = is_users || unit.starts_with("user@");
        if (unit.ends_with(".slice") && is_users != is_root) slice = unit;
    }
    return slice;
}

void start_scope(const std::string& socket, const std::string& name, const std::string& slice) {
    // Loaded here, and not linked: a host without systemd lacks it, and every cell would have to copy its
    // mappings. It is unloaded before any cell is forked.
    const sys::SharedLibrary systemd{"libsystemd.so.0"};
    if (!systemd) throw HostError{"systemd is running, but libsystemd.so.0 is missing"};
    const auto check = [&](int result) {
        errno = -result;
        sys::check(result, "reach systemd at {}", socket);
    };
    sd_bus* made = nullptr;
    check(SYSTEMD(sd_bus_new)(&made));
    const std::unique_ptr<sd_bus, sd_bus* (*)(sd_bus*)> bus{made, SYSTEMD(sd_bus_flush_close_unref)};
    check(SYSTEMD(sd_bus_set_address)(bus.get(), bus_address(socket).c_str()));
    check(SYSTEMD(sd_bus_start)(bus.get()));

    // Process 0 is the sender, whatever pid namespace it is in.
    sd_bus_error error{};
    const int result =
        SYSTEMD(sd_bus_call_method)(bus.get(), "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
                                    "org.freedesktop.systemd1.Manager", "StartTransientUnit", &error, nullptr,
                                    "ssa(sv)a(sa(sv))", name.c_str(), "fail", 5,  //
                                    "Description", "s", "agentbox cells",         //
                                    "Slice", "s", slice.c_str(),                  //
                                    "PIDs", "au", 1, 0U,                          //
                                    "Delegate", "b", 1,                           //
                                    "CollectMode", "s", "inactive-or-failed", 0);
    const std::string reason = error.message == nullptr ? sys::error_text(-result) : error.message;
    SYSTEMD(sd_bus_error_free)(&error);
    if (result < 0) throw HostError{"systemd refused a scope: " + reason};
}

/// Asks systemd to move this process to a new scope that is delegated to it: the system's for root, and
/// otherwise the user's, found under `runtime_folder`. The move happens soon after this returns, and the
/// scope goes when its last process does. Returns the scope's name, or nothing if systemd is not running.
/// It goes in the same slice as `group`, where this process is now, if that slice is the same manager's.
std::optional<std::string> request_scope(const std::string& runtime_folder, const std::string& group) {
    if (!sys::try_status("/run/systemd/system")) return std::nullopt;
    // The manager's own socket needs no session bus, which servers often lack.
    auto folder = runtime_folder.empty() ? sys::format("/run/user/{}", ::geteuid()) : runtime_folder;
    if (::geteuid() == 0) folder = "/run";
    const auto socket = folder + "/systemd/private";
    if (!sys::try_status(socket)) throw HostError{"this user's systemd is not running"};
    auto name = sys::format("agentbox-{}-{:08x}.scope", ::getpid(), std::random_device{}());
    start_scope(socket, name, slice_of(group));
    return name;
}

constexpr const char* leaf = "agentbox-host";
constexpr auto longest_move = std::chrono::seconds{20};

/// A group can give controllers to its children only once its own processes are in one of them.
Delegation move_into_leaf(const std::string& group, std::initializer_list<pid_t> processes) {
    const auto folder = sys::join(group, leaf);
    if (::mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) sys::check(-1, "make a cgroup in {}", group);
    for (const pid_t pid : processes)
        sys::write_setting(AT_FDCWD, folder + "/cgroup.procs", std::to_string(pid));
    return {group};
}

Delegation move_host_to_leaf(const std::string& group) {
    // An earlier Sandbox may have moved the host already.
    if (sys::name_of(group) == leaf) return {sys::parent_of(group)};
    const auto members = sys::try_read_file(group + "/cgroup.procs").value_or("");
    for (const auto member : sys::split(members, "\n")) {
        if (member == std::to_string(::getpid()) || member == std::to_string(::getppid())) continue;
        throw HostError{sys::format("process {} is in {} too", member, group)};
    }
    return move_into_leaf(group, {::getppid(), ::getpid()});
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
            return {move_into_leaf(group, {::getpid()}).folder, true, limits_left_behind(service, group)};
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
