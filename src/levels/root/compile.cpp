#include "levels/root/compile.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "levels/root/proc_plan.hpp"
#include "model/egress/destination.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/network.hpp"

namespace agentbox::levels {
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

protocol::LimitPlan plan_limits(const Limits& limits) {
    protocol::LimitPlan plan;
    if (limits.cpu_time) plan.cpu_nanoseconds = limits.cpu_time->count();
    if (limits.processes) plan.tasks = *limits.processes + 1;
    plan.cpus = limits.cpus;
    plan.memory = policy::bytes_of(limits.memory);
    plan.disk = policy::bytes_of(limits.disk);
    plan.disk_io = policy::bytes_of(limits.disk_io);
    plan.open_files = limits.open_files;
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

std::vector<std::uint16_t> without_rules(std::vector<std::uint16_t> ports, const Network& network) {
    for (const auto& rule : network.allow) std::erase(ports, egress::HostPattern::parse(rule.host).port());
    return ports;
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
    if (!cell.proxied_ports.empty()) cell.java_trust_stores = java_trust_stores(program_folders, runtimes);
    if (cell.observe.enabled) cell.unneeded_ports = without_rules(cell.proxied_ports, policy.network);
    cell.has_secret_files = policy::has_secret_files(policy);
    return plan;
}

void plan_mounts(protocol::Plan& plan, const Policy& policy, RootPlan root) {
    auto& cell = plan.cell;
    if (cell.has_secret_files) root.add_folder(layout::secret_files);
    if (cell.has_secret_files || !cell.proxied_ports.empty()) root.add_folder(layout::trust_folder);
    cell.scratch_options = scratch_options(policy.limits);
    cell.proc = policy.filesystem.proc;
    cell.proc_masks = plan_proc(root, policy.limits, cores_for(policy.limits, sys::usable_cores()));
    plan.root = root.entries();
    cell.under_scratch = tops_under_scratch(plan.root);
}

}  // namespace agentbox::levels
