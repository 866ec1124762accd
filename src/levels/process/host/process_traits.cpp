// The process level has no namespaces. A cell sees the host's own paths, and Landlock says which it may read.

#include <sys/mount.h>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "levels/traits.hpp"

namespace agentbox::levels {
namespace {

constexpr const char* shared_memory_library = "shared-memory.so";

void check_process_input(const protocol::Plan& plan, const ReadPath& path) {
    const auto name = sys::quoted(path.host.native());
    if (path.at != path.host)
        throw PolicyError{sys::format(
            R"(PATH:AT needs a mount, which isolation = "process" cannot make; give {} alone, and use that path)",
            name)};
    if (plan.cell.process &&
        sys::is_within(plan.cell.process->temporary_folder, sys::resolve_existing(path.host).native()))
        throw PolicyError{sys::format(
            "{} holds other cells' workspaces; name a folder inside it, or set $TMPDIR to another", name)};
}

void check_not_mounted_noexec(const protocol::Plan& plan) {
    if (const auto& process = plan.cell.process;
        process && (sys::mount_flags(process->temporary_folder) & MS_NOEXEC) != 0)
        throw HostError{sys::format(
            "compiled code cannot run in {}, which is mounted noexec.\n  Set $TMPDIR to another folder.",
            process->temporary_folder)};
}

Environment process_variables(const std::filesystem::path& helpers) {
    Environment variables{{"GIT_CONFIG_NOSYSTEM", "1"}};  // git fails on a file that it can see but not read.
    for (const auto& [name, place] : layout::place_variables) variables[name] = place;
    // The loader takes a space or colon for the end of a name, and would complain in every call.
    const std::string library = helpers / shared_memory_library;
    if (library.find_first_of(" :") == std::string::npos) variables["LD_PRELOAD"] = library;
    return variables;
}

void plan_host_paths(protocol::Plan& plan, const Policy& /*policy*/, RootPlan root,
                     const std::filesystem::path& helpers) {
    if (!plan.cell.proxied_ports.empty())
        throw PolicyError{
            R"(network.allow needs a network namespace, which isolation = "process" cannot make)"};
    if (plan.cell.has_secret_files) process_traits.require_mounts("a secret's file");
    root.expose(helpers / shared_memory_library);
    // No file can be generated for the cell, so the user's name and the time zone are the host's.
    for (const char* file : {"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/localtime"})
        root.expose(file);
    const auto named = sys::host_variable("TMPDIR");
    plan.cell.process = root.host_paths();
    plan.cell.process->temporary_folder =
        sys::at_place("$TMPDIR", [&] { return sys::resolve_existing(named.empty() ? "/tmp" : named); });
}

}  // namespace

constexpr Traits process_traits{
    .level = Isolation::process,
    .has_namespaces = false,
    .has_disk = true,
    .check_policy =
        [](const Policy& policy) {
            process_traits.refuse_if(policy.filesystem.image.has_value(), "filesystem.image",
                                     "has no root of its own");
        },
    .check_input = check_process_input,
    .check_can_run_compiled_code = check_not_mounted_noexec,
    .variables = process_variables,
    .complete_plan = plan_host_paths,
};

}  // namespace agentbox::levels
