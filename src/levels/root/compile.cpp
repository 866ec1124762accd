#include "levels/root/compile.hpp"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <map>
#include <set>
#include <utility>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "levels/root/root_plan.hpp"
#include "levels/root/users_and_storage.hpp"
#include "model/egress/destination.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/network.hpp"

namespace agentbox::levels {

/// Returns masks for everything in /proc that describes the host. Files that programs size themselves by get
/// replacements, which are added to the root and show the cell's limits.
std::vector<protocol::Bind> plan_proc(RootPlan& root, const Limits& limits, std::size_t cores);

namespace {

// These show the reader's own namespaces, or what a system call would tell it anyway.
constexpr std::string_view left_visible = "filesystems sysvipc uptime";

// Constants that runtimes look up.
constexpr std::string_view copied_settings =
    "kernel/osrelease kernel/ostype kernel/pid_max kernel/ngroups_max kernel/cap_last_cap "
    "vm/overcommit_memory "
    "vm/max_map_count vm/mmap_min_addr fs/pipe-max-size";

std::string memory_info(const Limits& limits, const struct sysinfo& host) {
    const std::uint64_t installed = host.totalram * host.mem_unit;
    const auto total = std::min(limits.memory.value_or(ByteSize{installed}).bytes, installed) / 1024;
    std::string text;
    const auto add = [&](std::string_view keys, std::uint64_t kibibytes) {
        for (const auto key : sys::split(keys, " ")) text += sys::format("{:<16}{:>8} kB\n", key, kibibytes);
    };
    add("MemTotal: MemFree: MemAvailable:", total);
    add("Buffers: Cached: SwapCached: Active: Inactive: SwapTotal: SwapFree: Shmem: Slab: SReclaimable:", 0);
    return text;
}

/// With no /sys, glibc counts the cores here.
std::string kernel_statistics(std::size_t cores, const struct sysinfo& host) {
    constexpr std::string_view no_time = "0 0 0 0 0 0 0 0 0 0";
    std::string text = sys::format("cpu  {}\n", no_time);
    for (std::size_t core = 0; core < cores; ++core) text += sys::format("cpu{} {}\n", core, no_time);
    return text +
           sys::format("intr 0\nctxt 0\nbtime {}\nprocesses 1\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n",
                       std::time(nullptr) - host.uptime);
}

std::string first_processors(std::size_t cores) {
    const sys::Fd file{::open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC)};
    std::string text = file ? sys::read_all(file.get(), cores * 4096) : "";
    std::size_t end = 0;
    for (; cores > 0 && text.find("\n\n", end) != std::string::npos; --cores)
        end = text.find("\n\n", end) + 2;
    return text.substr(0, end);
}

}  // namespace

std::vector<protocol::Bind> plan_proc(RootPlan& root, const Limits& limits, std::size_t cores) {
    const auto proc = sys::try_status("/proc");
    if (!proc || !sys::try_status("/proc/meminfo")) {
        throw HostError{
            "cannot tell what to mask in a cell's /proc: this process sees only a part of its own."
            "\n  systemd:    ProcSubset=all"};
    }
    struct sysinfo host{};
    ::sysinfo(&host);
    std::map<std::string, std::string> stand_ins{
        {"meminfo", memory_info(limits, host)},
        {"stat", kernel_statistics(cores, host)},
        {"cpuinfo", first_processors(cores)},
        {"loadavg", "0.00 0.00 0.00 1/1 1\n"},
        {"sys/kernel/hostname", sys::format("{}\n", layout::host_name)},
        // As in any new network namespace. Postfix takes a missing folder here for a missing protocol.
        {"sys/net/core/somaxconn", "4096\n"},
        {"sys/net/ipv4/ip_local_port_range", "32768\t60999\n"},
    };
    if (sys::try_status("/proc/sys/net/ipv6")) stand_ins["sys/net/ipv6/bindv6only"] = "0\n";
    for (const auto setting : sys::split(copied_settings, " ")) {
        const auto name = sys::join("sys", setting);
        if (auto value = sys::try_read_file("/proc/" + name)) stand_ins[name] = std::move(*value);
    }
    for (const auto& [name, content] : stand_ins)
        root.add_file(sys::join(layout::generated_proc, name), content);

    const auto visible = sys::split(left_visible, " ");
    std::vector<protocol::Bind> masks;
    std::map<std::string, std::string> copies;
    for (const auto& name : sys::list_folder("/proc")) {
        if (sys::leading_number(name) || std::ranges::count(visible, name) > 0) continue;
        const auto path = sys::join("/proc", name);
        const auto status = sys::try_status(path);
        if (!status || S_ISLNK(status->st_mode)) continue;
        // A cell already cannot read root-only entries, unless that mode belongs to the host's own mask.
        if ((status->st_mode & S_IRWXO) == 0 && status->st_dev == proc->st_dev) continue;
        std::string from = S_ISDIR(status->st_mode) ? layout::empty_folder : layout::empty_file;
        if (name == "sys" || stand_ins.contains(name)) from = sys::join(layout::generated_proc, name);
        // To bind a file, the kernel scans every mount under the source's mount. So bind from the previous
        // mask, which has none.
        masks.push_back({std::exchange(copies.try_emplace(from, from).first->second, path), path});
    }
    return masks;
}

namespace {

std::string named_cgroup(const Limits& limits) {
    if (limits.cgroup) return sys::resolve_existing(*limits.cgroup);
    const auto named = sys::host_variable("AGENTBOX_CGROUP");
    if (named.empty()) return {};
    return sys::at_place("$AGENTBOX_CGROUP", [&] { return sys::resolve_existing(named); });
}

/// The main thread's stack limit. Where init does not intercept system calls, glibc reserves as much for each
/// thread. That costs no memory, but the kernel refuses a mapping larger than the machine's memory, and under
/// strict overcommit it counts every mapping.
std::optional<std::uint64_t> stack_limit(const Limits& limits) {
    if (sys::try_read_file("/proc/sys/vm/overcommit_memory") == "2\n") return std::nullopt;
    const auto half_the_machine =
        static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) / 2 * ::sysconf(_SC_PAGESIZE);
    // Stay a little under the memory limit, so that infinite recursion ends in a stack overflow, which
    // languages explain, and not in an OOM kill.
    const auto memory = policy::bytes_of(limits.memory);
    const auto bytes = std::min(memory ? *memory / 16 * 15 : half_the_machine, half_the_machine);
    return std::max(bytes, mebibytes(8).bytes) / mebibytes(1).bytes * mebibytes(1).bytes;
}

std::vector<protocol::Rlimit> program_rlimits(const Limits& limits) {
    std::vector<protocol::Rlimit> rlimits;
    if (limits.open_files) rlimits.push_back({RLIMIT_NOFILE, *limits.open_files, "open files"});
    return rlimits;
}

protocol::LimitPlan plan_limits(const Limits& limits) {
    protocol::LimitPlan plan;
    if (limits.cpu_time) plan.cpu_nanoseconds = limits.cpu_time->count();
    if (limits.processes) plan.tasks = *limits.processes + 1;
    plan.cpus = limits.cpus;
    plan.memory = policy::bytes_of(limits.memory);
    plan.disk = policy::bytes_of(limits.disk);
    plan.disk_io = policy::bytes_of(limits.disk_io);
    plan.program_rlimits = program_rlimits(limits);
    plan.stack = stack_limit(limits);
    plan.require_cgroups = limits.require_cgroups;
    plan.cgroup = named_cgroup(limits);
    plan.move_to_leaf = limits.move_to_leaf;
    plan.runtime_folder = sys::host_variable("XDG_RUNTIME_DIR");
    return plan;
}

/// An empty file takes about 1 KiB of the kernel's memory, which `size` does not count.
std::string scratch_options(const Limits& limits) {
    if (!limits.disk) return "mode=755,size=100%";
    return sys::format("mode=755,size={},nr_inodes={}", limits.disk->bytes, (limits.disk->bytes / 1024) + 64);
}

std::vector<std::string> tops_under_scratch(const std::vector<protocol::RootEntry>& entries) {
    std::set<std::string> tops;
    for (const auto& entry : entries) {
        for (const std::string_view place : layout::scratch) {
            if (entry.path == place || !sys::is_within(entry.path, place)) continue;
            tops.insert(entry.path.substr(0, entry.path.find('/', place.size() + 1)));
        }
    }
    return {tops.begin(), tops.end()};
}

std::vector<std::string> real_folders(std::vector<std::string> folders, const Runtimes& runtimes) {
    folders.insert(folders.end(), {"/usr/libexec", "/usr/local/libexec", "/usr/lib/git-core"});
    std::set<std::string> real;
    for (const auto& folder : folders) {
        if (const auto path = runtimes.resolve(folder)) real.insert(*path);
    }
    return {real.begin(), real.end()};
}

/// A program that the runtimes lack is left out, and so cannot be started.
std::vector<std::string> find_programs(const std::vector<std::string>& programs,
                                       const std::vector<std::string>& folders, const Runtimes& runtimes) {
    std::vector<std::string> paths;
    for (const auto& program : programs) {
        if (const auto path = program.starts_with('/') ? program : runtimes.find_program(program, folders))
            paths.push_back(*path);
    }
    if (runtimes.is_image())
        paths.insert(paths.end(), {"/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"});
    return paths;
}

/// Finds Java's trust stores. Java reads no PEM file or CA variable, and it would announce an option from its
/// environment on stderr.
std::vector<std::string> java_trust_stores(const std::vector<std::string>& folders,
                                           const Runtimes& runtimes) {
    std::set<std::string> stores;
    if (const auto debians = runtimes.resolve("/etc/ssl/certs/java/cacerts")) stores.insert(*debians);
    for (const auto& folder : folders) {
        const auto java = runtimes.resolve(sys::join(folder, "java"));
        const auto own =
            java ? runtimes.resolve(sys::parent_of(sys::parent_of(*java)) + "/lib/security/cacerts")
                 : std::nullopt;
        if (own) stores.insert(*own);
    }
    return {stores.begin(), stores.end()};
}

}  // namespace

std::size_t cores_for(const Limits& limits, std::size_t host_cores) {
    std::size_t cores = host_cores;
    if (limits.cpus) cores = std::min(cores, static_cast<std::size_t>(std::ceil(*limits.cpus)));
    if (limits.processes) cores = std::min<std::size_t>(cores, *limits.processes / 8);
    return std::max<std::size_t>(cores, 1);
}

protocol::Plan plan_limits_and_rules(const Policy& policy, const std::vector<std::string>& program_folders,
                                     const Runtimes& runtimes) {
    protocol::Plan plan;
    plan.hide = policy.filesystem.hide;
    auto& cell = plan.cell;
    cell.limits = plan_limits(policy.limits);
    cell.observe = {policy.observe.enabled, policy.observe.reads, policy.observe.stop_on};
    cell.only_runtime = policy.filesystem.execute == Execute::runtime;
    if (cell.only_runtime) cell.program_folders = real_folders(program_folders, runtimes);
    cell.programs = find_programs(policy.filesystem.programs, program_folders, runtimes);
    cell.proxied_ports = policy::proxied_ports(policy.network);
    cell.ports_of_hosts_loopback = policy::ports_of_hosts_loopback(policy.network);
    if (!cell.proxied_ports.empty()) cell.java_trust_stores = java_trust_stores(program_folders, runtimes);
    cell.has_secret_files = policy::has_secret_files(policy);
    cell.debuggers = policy.debuggers;
    plan_users_and_image(plan, policy, runtimes);
    return plan;
}

void plan_mounts(protocol::Plan& plan, const Policy& policy, RootPlan root) {
    auto& cell = plan.cell;
    if (cell.has_secret_files) root.add_folder(layout::secret_files);
    if (cell.has_secret_files || !cell.proxied_ports.empty()) root.add_folder(layout::trust_folder);
    if (cell.image_root) add_settings_for_image(root, policy);
    plan_storage(plan, policy);
    cell.scratch_options = scratch_options(policy.limits);
    cell.proc = policy.filesystem.proc;
    cell.proc_masks = plan_proc(root, policy.limits, cores_for(policy.limits, sys::usable_cores()));
    plan.root = root.entries();
    cell.under_scratch = tops_under_scratch(plan.root);
}

}  // namespace agentbox::levels
