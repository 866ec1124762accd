#include "levels/container/container_level.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/protocol/plan.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "cell/walls/mounts.hpp"
#include "levels/container/folder_scan.hpp"
#include "levels/container/identity.hpp"
#include "levels/container/merged_image.hpp"

namespace agentbox::levels {
namespace {

using Kind = protocol::RootEntry::Kind;

/// Returns a read-only, unattached copy of each bind and device of the plan, in order. The spawner makes
/// them, since it can still see under a private home folder.
std::vector<sys::Fd> open_root_sources(const std::vector<protocol::RootEntry>& entries, Identity& identity) {
    std::vector<sys::Fd> sources;
    for (const auto& entry : entries) {
        if (entry.kind != Kind::bind && entry.kind != Kind::device) continue;
        sys::Fd tree = sys::copy_tree(sys::open_path(entry.value, O_PATH).get());
        const auto status = sys::status_of(tree.get());
        if (entry.kind == Kind::bind && identity.separate_user() && !is_public(status.st_mode) &&
            !sys::is_within(entry.value, layout::merged_image) &&
            !identity.try_idmap(tree.get(), status.st_uid)) {
            throw HostError{
                sys::format("cells cannot read the runtime at {0}, and its file system has no idmapped "
                            "mounts.\n  Run: chmod -R o+rX {0}",
                            entry.value)};
        }
        sys::seal_tree(tree.get(), entry.kind == Kind::device ? sys::Devices::allow : sys::Devices::refuse);
        sources.push_back(std::move(tree));
    }
    return sources;
}

/// In new mount and pid namespaces: builds the read-only root, and pivots into it.
void enter_new_root(const std::vector<protocol::RootEntry>& entries, std::vector<sys::Fd> sources,
                    std::optional<unsigned> owner) {
    const std::string root = staging_mount_point;
    sys::mount_new("tmpfs", root, MS_NOSUID | MS_NODEV, "mode=755");
    // The kernel mounts a new /proc only while an unmasked one is in view, so this precedes the pivot.
    sys::make_folders(root + "/proc");
    sys::mount_proc(root + "/proc");
    sys::enter_root(sys::open_path(root, O_PATH).get());

    // From here on, no link can lead to the host's files.
    auto source = sources.begin();
    std::string last_folder;
    for (const auto& [kind, path, value] : entries) {
        auto folder = kind == Kind::folder ? path : sys::parent_of(path);
        if (folder != last_folder) sys::make_folders(last_folder = std::move(folder));
        if (kind == Kind::file) sys::create_file(path, value);
        if (kind == Kind::link) sys::check(::symlink(value.c_str(), path.c_str()), "make the link {}", path);
        if (kind == Kind::hide) {
            const sys::Fd cover = sys::copy_tree(sys::open_path(layout::empty_file, O_PATH).get());
            sys::seal_tree(cover.get());
            sys::attach_tree(cover.get(), path);
        }
        if (kind == Kind::bind || kind == Kind::device) {
            sys::make_mount_point_for(source->get(), path);
            sys::attach_tree((source++)->get(), path);
        }
    }
    // The root is the cells' user's, as on a host that is not root. Careful programs distrust everything
    // under another user's folder.
    if (owner) sys::check(::chown("/", *owner, *owner), "give the root to the cells' user");
    sys::make_read_only("/");
}

sys::Fd open_store_folder(const std::string& path, std::optional<unsigned> owner) {
    if (owner) sys::check(::chown(path.c_str(), *owner, *owner), "give {} to a cell", path);
    sys::Fd tree = sys::copy_tree(path, sys::Submounts::without);
    sys::restrict_tree(tree.get(), MS_NOEXEC);
    return tree;
}

void rename_host() {
    const std::string_view name = layout::host_name;
    const std::string_view domain = "(none)";
    sys::check(::sethostname(name.data(), name.size()), "set the host name");
    sys::check(::setdomainname(domain.data(), domain.size()), "set the domain name");
}

/// Modules write caches as they are imported. Cells cover these places with their own.
void mount_scratch_for_preload(const protocol::Plan& plan) {
    cell::mount_writable_places(plan.cell, {});
    sys::create_file(layout::python_script, plan.python.script);
    for (const char* place : layout::scratch) sys::check(::chmod(place, 01777), "open up {}", place);
}

}  // namespace

ContainerLevel::ContainerLevel(const protocol::Plan& plan)
    : plan_{plan},
      identity_{plan},
      inputs_{identity_, plan.cell.limits.disk.value_or(protocol::unlimited),
              protocol::HidePatterns{plan.hide}, plan.storage_folder} {}

void ContainerLevel::set_up(protocol::CellPlan& plan) {
    identity_.enter_namespaces();
    if (plan.users) plan.users->is_pretended = identity_.has_one_id();
    if (!plan_.layers.empty()) image_ = mount_merged_image(plan_.layers);
    if (plan.storage != protocol::StorageKind::memory)
        disks_.emplace(plan, plan_.storage_folder, plan_.empty_disk, identity_.separate_user());
}

/// A template's pid namespace contains its cells, so they all die with it. Python's template gets more
/// namespaces, since only it runs code that is not ours.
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
    identity_.become_cell_user();
    sys::check(::chdir(layout::workspace), "enter {}", layout::workspace);
}

void ContainerLevel::add_folders(const protocol::CellSpec& spec, protocol::Build& build,
                                 std::vector<sys::Fd>& attachments) {
    for (const auto& input : spec.inputs) {
        build.inputs.push_back(input.at);
        attachments.push_back(inputs_.open(input.from));
    }
    const auto attach_layers = [&](const std::string& folder) {
        auto layers = inputs_.open_layers(folder);
        std::ranges::move(layers, std::back_inserter(attachments));
        return static_cast<std::uint32_t>(layers.size());
    };
    build.workspace = spec.workspace;
    if (!spec.overlay.empty()) build.layers = attach_layers(spec.overlay);
    for (const auto& [from, at] : spec.writes) build.writes.push_back({at, attach_layers(from)});
}

void ContainerLevel::prepare_cell(const protocol::BuildCell& cell, protocol::Build& build,
                                  std::vector<sys::Fd>& attachments) {
    add_folders(cell.spec, build, attachments);
    build.has_image = plan_.cell.image_root.has_value();
    if (build.has_image) attachments.push_back(sys::copy_tree(image_.get()));
    build.has_storage = disks_.has_value();
    if (disks_) attachments.push_back(disks_->make(cell.id));
    if (const auto& folder = plan_.store_folder) {
        build.store_folder = folder->at;
        attachments.push_back(open_store_folder(folder->from, identity_.separate_user()));
    }
}

void ContainerLevel::clean_up_cell(protocol::CellId cell) {
    if (disks_) disks_->remove(cell);
}

}  // namespace agentbox::levels
