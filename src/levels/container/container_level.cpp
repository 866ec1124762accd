#include "levels/container/container_level.hpp"

#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "cell/walls/mounts.hpp"
#include "levels/container/root.hpp"

namespace agentbox::levels {
namespace {

void rename_host() {
    const std::string_view name = layout::host_name;
    const std::string_view domain = "(none)";
    sys::check(::sethostname(name.data(), name.size()), "set the host name");
    sys::check(::setdomainname(domain.data(), domain.size()), "set the domain name");
}

/// Modules write caches as they are imported. Cells cover these places with their own.
void mount_scratch_for_preload(const protocol::Plan& plan) {
    cell::mount_scratch(plan.cell, true);
    sys::create_file(layout::python_script, plan.python.script);
    for (const char* place : layout::scratch) sys::check(::chmod(place, 01777), "open up {}", place);
}

}  // namespace

ContainerLevel::ContainerLevel(const protocol::Plan& plan)
    : identity_{plan.engine ? plan.engine->group : std::nullopt},
      inputs_{identity_, plan.cell.limits.disk.value_or(protocol::unlimited), protocol::Hiding{plan.hide}} {}

/// Its pid namespace contains its cells, so they all end with it. Only Python's runs code that is not ours.
std::uint64_t ContainerLevel::template_namespaces(protocol::CellKind kind) const {
    return CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUTS |
           (kind == protocol::CellKind::python ? CLONE_NEWNET | CLONE_NEWIPC : 0);
}

std::vector<sys::Fd> ContainerLevel::open_for_template(const protocol::Plan& plan) {
    return open_root_sources(plan.root, identity_);
}

void ContainerLevel::enter_template(protocol::CellKind kind, protocol::Plan& plan,
                                    std::vector<sys::Fd> opened) {
    const bool is_python = kind == protocol::CellKind::python;
    if (is_python)
        plan.root.push_back({protocol::RootEntry::Kind::file, layout::python_script, plan.python.script});
    enter_new_root(plan.root, std::move(opened), identity_.separate_user());
    if (is_python && plan.python.preloads) mount_scratch_for_preload(plan);
    rename_host();
    identity_.assume();
    sys::check(::chdir(layout::workspace), "enter {}", layout::workspace);
}

void ContainerLevel::furnish(const protocol::BuildCell& cell, protocol::Build& build,
                             std::vector<sys::Fd>& materials) {
    for (const auto& input : cell.spec.inputs) {
        build.inputs.push_back(input.at);
        materials.push_back(inputs_.open(input.from));
    }
    if (cell.spec.overlay.empty()) return;
    for (auto& layer : inputs_.open_layers(cell.spec.overlay)) {
        ++build.layers;
        materials.push_back(std::move(layer));
    }
}

}  // namespace agentbox::levels
