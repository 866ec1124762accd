#pragma once

#include <filesystem>
#include <string_view>

#include <agentbox/job.hpp>
#include <agentbox/policy.hpp>

#include "base/protocol/plan.hpp"
#include "levels/root/root_plan.hpp"

namespace agentbox::levels {

/// All that the caller's process needs to know about a level of isolation. The defaults are those of most
/// levels. Each level has its row in levels/<level>/host.
struct Traits {  // NOLINT(*-member-init): a row that omits a member must not compile
    Isolation level;

    /// Without namespaces, a cell has no root, mounts, loopback or terminals of its own.
    bool has_namespaces = true;
    /// Programs run directly on this host's kernel, and not in gVisor, a VM, Wasmtime or a server.
    bool runs_natively = true;
    /// False under gVisor's kernel, which has no Landlock and no cgroup namespace.
    bool has_linux_kernel = true;
    /// Whether the level reports violations other than limits and those that the proxy finds.
    bool observes = true;
    /// Whether the host can hand init a file by its descriptor.
    bool takes_descriptors = true;
    /// Whether it has root and other users, a writable root, `write`, and an overlay at any place.
    bool runs_tasks = false;
    bool has_debuggers = false;
    /// Whether storage = "disk" works. It may be all that the level has.
    bool has_disk = false;
    bool runs_only_wasm = false;
    /// The program that a cell runs inside, if that is found on PATH.
    const char* engine_program = nullptr;

    // Each check throws a PolicyError or HostError for what the level cannot do.
    void (*check_policy)(const Policy& policy) = [](const Policy&) {};
    void (*check_job)(const Job& job, bool is_session) = [](const Job&, bool) {};
    void (*check_input)(const protocol::Plan& plan, const ReadPath& path) = [](const protocol::Plan&,
                                                                               const ReadPath&) {};
    void (*check_can_run_compiled_code)(const protocol::Plan& plan) = [](const protocol::Plan&) {};

    /// Variables for every program, unless the policy sets them. `helpers` is the folder of our helper
    /// programs.
    Environment (*variables)(const std::filesystem::path& helpers) = [](const std::filesystem::path&) {
        return Environment{};
    };

    /// Adds the cell's files, and any engine, to a plan that has its limits and rules. `root` has the
    /// runtimes.
    void (*complete_plan)(protocol::Plan& plan, const Policy& policy, RootPlan root,
                          const std::filesystem::path& helpers) = nullptr;

    /// The warm interpreter is a process of this host, and loads a library that was built for this host.
    [[nodiscard]] bool may_be_warm(const Policy& policy) const {
        return runs_natively && !policy.filesystem.image && policy.user == "sandbox";
    }

    /// If `is_asked_for`, throws a PolicyError such as: key: isolation = "wasm" has no sockets.
    void refuse_if(bool is_asked_for, std::string_view key, std::string_view why) const;
    /// Throws a PolicyError that starts with `subject`, unless the level can mount.
    void require_mounts(std::string_view subject) const;
};

inline constexpr const char* only_in_container = R"(does not have this; "container" does)";

extern const Traits container_traits;
extern const Traits process_traits;
extern const Traits gvisor_traits;
extern const Traits microvm_traits;
extern const Traits wasm_traits;
extern const Traits remote_traits;

const Traits& traits_of(Isolation level);

/// The level's own check, and those that follow from its traits. The PolicyError names the key.
void check_policy_for(Isolation level, const Policy& given);

}  // namespace agentbox::levels
