#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "levels/root/compile.hpp"
#include "levels/root/discovery.hpp"
#include "levels/traits.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::levels {
namespace {

// gVisor has threads of its own, and several for each of the program's.
constexpr std::uint64_t own_tasks = 512;
constexpr std::uint64_t tasks_for_each = 4;

protocol::EnginePlan plan_gvisor(const Policy& policy) {
    const auto runsc = find_program(gvisor_traits.engine_program);
    if (!runsc) throw HostError{"gVisor's runsc was not found.\n  Run: sudo apt-get install runsc"};
    // The proxy listens in the outer cell's network namespace, which has only a loopback.
    const char* network = policy.network.allow.empty() ? "--network=none" : "--network=host";
    const auto& processes = policy.limits.processes;
    std::vector<protocol::RootEntry> root{{protocol::RootEntry::Kind::bind, layout::engine_program, *runsc}};
    // Releases since 2026 start their other programs from a folder beside runsc.
    if (const auto others = std::filesystem::canonical(*runsc).replace_filename("gvisor-bin");
        is_directory(others))
        root.push_back({protocol::RootEntry::Kind::bind, "/run/.agentbox/gvisor-bin", others});
    return {.kind = protocol::EnginePlan::Kind::gvisor,
            .argv = {layout::engine_program, "--rootless", "--ignore-cgroups", "--overlay2=none", network,
                     "--root", layout::engine_state, "run", "--bundle", layout::engine_state, "cell"},
            .root = std::move(root),
            .memory = policy::bytes_of(policy.limits.memory),
            .tasks = processes ? std::optional{own_tasks + (tasks_for_each * *processes)} : std::nullopt};
}

void complete_gvisor_plan(protocol::Plan& plan, const Policy& policy, RootPlan root,
                          const std::filesystem::path& helpers) {
    const std::string library = "/run/.agentbox/no-automount.so";
    root.add_bind(library, helpers / "no-automount.so");
    root.add_file("/etc/ld.so.preload", library + "\n");
    plan_mounts(plan, policy, std::move(root));
    plan.engine = plan_gvisor(policy);
}

void check_gvisor_policy(const Policy& policy) {
    gvisor_traits.refuse_if(policy.filesystem.execute == Execute::runtime, "filesystem.execute",
                            R"(has no Landlock, which "runtime" needs. For a tool, set programs = "*")");
}

void check_gvisor_job(const Job& job, bool /*is_session*/) {
    gvisor_traits.refuse_if(!job.overlay.empty(), "overlay",
                            "cannot tell what was changed; use read or files");
}

}  // namespace

constexpr Traits gvisor_traits{
    .level = Isolation::gvisor,
    .runs_natively = false,
    .has_linux_kernel = false,
    .observes = false,
    .has_debuggers = true,
    .has_disk = true,
    .engine_program = "runsc",
    .check_policy = check_gvisor_policy,
    .check_job = check_gvisor_job,
    .complete_plan = complete_gvisor_plan,
};

}  // namespace agentbox::levels
