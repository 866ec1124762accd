#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "levels/engines.hpp"
#include "levels/root/discovery.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::levels {
namespace {

// gVisor has threads of its own, and several for each of the program's.
constexpr std::uint64_t own_tasks = 512;
constexpr std::uint64_t tasks_for_each = 4;

}  // namespace

protocol::EnginePlan plan_gvisor(const Policy& policy) {
    const auto runsc = find_program(runsc_program);
    if (!runsc) throw HostError{"gVisor's runsc was not found.\n  Run: sudo apt-get install runsc"};
    // The proxy listens in the outer cell's network namespace, which has only a loopback.
    const char* network = policy.network.allow.empty() ? "--network=none" : "--network=host";
    const auto& processes = policy.limits.processes;
    std::vector<protocol::RootEntry> root{{protocol::RootEntry::Kind::bind, layout::engine_program, *runsc}};
    // Releases since 2026 start their other programs from a folder beside runsc.
    if (const auto others = std::filesystem::canonical(*runsc).replace_filename("gvisor-bin");
        is_directory(others))
        root.push_back({protocol::RootEntry::Kind::bind, "/run/agentbox/gvisor-bin", others});
    return {.kind = protocol::EnginePlan::Kind::gvisor,
            .argv = {layout::engine_program, "--rootless", "--ignore-cgroups", "--overlay2=none", network,
                     "--root", layout::engine_state, "run", "--bundle", layout::engine_state, "cell"},
            .root = std::move(root),
            .memory = policy::bytes_of(policy.limits.memory),
            .tasks = processes ? std::optional{own_tasks + (tasks_for_each * *processes)} : std::nullopt};
}

void adapt_root_to_gvisor(RootPlan& root, const std::filesystem::path& helpers) {
    const std::string shim = "/run/agentbox/no-automount.so";
    root.add_bind(shim, helpers / "no-automount.so");
    root.add_file("/etc/ld.so.preload", shim + "\n");
}

}  // namespace agentbox::levels
