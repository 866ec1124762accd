#include "cell/walls/mounts.hpp"

#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/path.hpp"
#include "cell/walls/image_root.hpp"

namespace agentbox::cell {
namespace {

/// A file, folder or link that is saved before a mount covers it, and restored on top afterwards.
class SavedEntry {
public:
    explicit SavedEntry(std::string path) : path_{std::move(path)} {
        const sys::Fd original = sys::open_path(path_, O_PATH | O_NOFOLLOW);
        if (S_ISLNK(sys::status_of(original.get()).st_mode)) {
            link_target_ = std::filesystem::read_symlink(path_);
        } else {
            tree_ = sys::copy_tree(original.get());
        }
    }

    void restore() const {
        if (tree_) {
            sys::make_mount_point_for(tree_.get(), path_);
            sys::attach_tree(tree_.get(), path_);
        } else {
            sys::check(::symlink(link_target_.c_str(), path_.c_str()), "make the link {}", path_);
        }
    }

private:
    std::string path_;
    std::string link_target_;
    sys::Fd tree_;
};

/// Replaces a read-only folder with a writable one that has the same entries.
void reopen_for_writing(const std::string& folder) {
    std::vector<SavedEntry> entries;
    for (const auto& name : sys::list_folder(folder)) entries.emplace_back(sys::join(folder, name));
    if (folder == "/") {
        // A mount on top of the root would not be seen, so the root itself is exchanged.
        sys::mount_new("tmpfs", layout::empty_folder, MS_NOSUID | MS_NODEV, "mode=755");
        sys::enter_root(sys::open_path(layout::empty_folder, O_PATH).get());
    } else {
        sys::mount_new("tmpfs", folder, MS_NOSUID | MS_NODEV, "mode=755");
    }
    for (const auto& entry : entries) entry.restore();
}

std::string nearest_existing(std::string path) {
    while (!sys::try_status(path)) path = sys::parent_of(path);
    return path;
}

Storage::MountedOverlay overlay_on(Storage& storage, const LayeredFolder& folder, std::string_view key,
                                   bool needs_lower = false) {
    if (auto mounted = storage.try_overlay(folder, storage.flags(), true, needs_lower))
        return std::move(*mounted);
    throw PolicyError{sys::format(
        "{}: the kernel cannot lay {} over that folder: {}. It may have mounts inside it, or be on "
        "a file system that cannot be a layer; show it with read instead",
        key, key == "overlay" ? "one" : "an overlay", sys::error_text(errno))};
}

/// The workspace comes last, since it covers the storage.
void bind_scratch(const protocol::CellPlan& plan, Storage& storage, const std::string& overlaid_workspace) {
    for (const std::string_view place : layout::scratch) {
        const bool is_the_users = place == layout::home || place == layout::workspace;
        if (place == layout::shared_memory && plan.storage != protocol::StorageKind::memory) {
            mount_shared_memory(plan, storage.flags());
        } else if (place == layout::workspace && !overlaid_workspace.empty()) {
            sys::bind(overlaid_workspace, layout::workspace);
        } else {
            sys::bind(storage.make_folder(is_the_users ? 0755 : 01777, is_the_users), std::string{place});
        }
    }
}

/// A mount keeps its file when the host replaces that. So the cell is shown a copy, which init can update.
void copy_git_config(Storage& storage, const std::string& view, Overlay& overlay) {
    constexpr off_t largest = 65'536;  // It counts towards limits.disk.
    const sys::Fd original = sys::try_open_beneath(sys::open_path(view, O_PATH).get(), ".git/config",
                                                   O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
    if (!original) return;
    const auto status = sys::status_of(original.get());
    if (!S_ISREG(status.st_mode) || status.st_size > largest) return;
    const auto copy = sys::join(storage.make_folder(0755), "config");
    overlay.git_config = sys::open_path(copy, O_WRONLY | O_CREAT | O_EXCL, 0600);
    sys::write_all(overlay.git_config.get(), sys::read_all(original.get(), largest));
    sys::check(::fchmod(overlay.git_config.get(), status.st_mode & 0666U), "copy {}/.git/config", overlay.at);
    // Where ids cannot be set, the cell has only one.
    static_cast<void>(::fchown(overlay.git_config.get(), status.st_uid, status.st_gid) == 0);
    overlay.git_config_mount = sys::copy_tree(copy);
}

/// Git on the host would obey these. Others of their kind are refused on their way there.
void protect_git_files(Overlay& overlay, Mounts& mounts) {
    const std::string& folder = overlay.at;
    sys::Fd config_copy = std::move(overlay.git_config_mount);
    const sys::Fd top = sys::open_path(folder, O_PATH);
    for (const std::string name : {".git/hooks", ".git/config"}) {
        const sys::Fd original = sys::try_open_beneath(top.get(), name, O_PATH, false);
        if (!original) continue;
        const sys::Fd cover = name == ".git/config" && config_copy ? std::exchange(config_copy, {})
                                                                   : sys::copy_tree(original.get());
        sys::seal_tree(cover.get());
        sys::attach_tree(cover.get(), original.get());
        mounts.git_files.push_back(sys::join(folder, name));
    }
}

}  // namespace

Mounts mount_writable_places(const protocol::CellPlan& plan, const CellResources& resources,
                             bool executable) {
    const std::vector<SavedEntry> under_scratch(plan.under_scratch.begin(), plan.under_scratch.end());
    auto kept_storage = std::make_unique<Storage>(plan, resources.storage, executable);
    Storage& storage = *kept_storage;
    const bool has_late_overlay = resources.late_folders == protocol::LateFolders::overlay;
    if (has_late_overlay) storage.keep_in_reach();
    Mounts mounts{storage.take_handle()};
    for (const auto& folder : resources.writes) {
        auto [path, overlay] = overlay_on(storage, folder, "write");
        mounts.pending.push_back({folder.at, sys::copy_tree(path)});
        overlay.context = sys::Fd{::syscall(SYS_fspick, AT_FDCWD, path.c_str(), /* FSPICK_CLOEXEC */ 1)};
        copy_git_config(storage, path, overlay);
        mounts.writes.push_back(std::move(overlay));
    }
    std::string overlaid_workspace;
    if (!resources.workspace.layers.empty()) {
        // A session's rollback reads the lower layers.
        auto [path, overlay] = overlay_on(storage, resources.workspace, "overlay", resources.is_session);
        if (plan.image_root || overlay.at != layout::workspace) {
            mounts.pending.push_back({overlay.at, sys::copy_tree(path)});
        } else {
            overlaid_workspace = path;
        }
        mounts.workspace = std::move(overlay);
    }
    if (plan.image_root) {
        enter_image_root(plan, storage, resources, mounts);
    } else {
        bind_scratch(plan, storage, overlaid_workspace);
    }
    for (const auto& entry : under_scratch) entry.restore();
    if (has_late_overlay) mounts.for_late_overlay = std::move(kept_storage);
    return mounts;
}

std::vector<std::string> reopen_root(const protocol::CellPlan& plan) {
    if (plan.image_root) return {};  // That root is the cell's own anyway.
    reopen_for_writing("/");
    return {"/"};
}

void add_late_overlay(const CellResources& late, Mounts& mounts) {
    const auto storage = std::move(mounts.for_late_overlay);
    storage->return_to();
    auto [path, overlay] = overlay_on(*storage, late.workspace, "overlay");
    mounts.pending.push_back({overlay.at, sys::copy_tree(path)});
    mounts.workspace = std::move(overlay);
}

void mount_terminals(const protocol::CellPlan& plan) {
    const bool has_tty_group = plan.users && !plan.users->is_pretended;
    sys::mount_new("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC,
                   sys::format("newinstance,ptmxmode=0666,{},max={}",
                               has_tty_group ? "mode=0620,gid=5" : "mode=0600", plan.users ? 128 : 32));
}

void mount_proc(const protocol::CellPlan& plan) {
    sys::mount_proc("/proc", plan.has_writable_proc() ? 0 : MS_RDONLY);
}

sys::Fd try_mounting_writable_proc() {
    // A user namespace must keep access times as the /proc in view does.
    const auto seen = sys::mount_flags("/proc");
    unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
    if ((seen & ST_NODIRATIME) != 0) attributes |= MOUNT_ATTR_NODIRATIME;
    if ((seen & ST_RELATIME) == 0)
        attributes |= (seen & ST_NOATIME) != 0 ? MOUNT_ATTR_NOATIME : MOUNT_ATTR_STRICTATIME;
    const sys::Fd context{::syscall(SYS_fsopen, "proc", FSOPEN_CLOEXEC)};
    if (!context || ::syscall(SYS_fsconfig, context.get(), FSCONFIG_SET_STRING, "subset", "pid", 0) != 0 ||
        ::syscall(SYS_fsconfig, context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0)
        return {};
    return sys::Fd{::syscall(SYS_fsmount, context.get(), FSMOUNT_CLOEXEC, attributes)};
}

void mask_proc(const protocol::CellPlan& plan, bool visible) {
    if (plan.has_writable_proc()) {  // Root could otherwise change init's settings there.
        sys::bind("/proc/1", "/proc/1");
        sys::make_read_only("/proc/1");
    }
    const std::vector<protocol::Bind> everything{{layout::empty_folder, "/proc"}};
    for (const auto& mask : visible ? plan.proc_masks : everything) sys::bind(mask.from, mask.at);
}

void mount_inputs(const protocol::CellPlan& plan, const CellResources& resources, Mounts& mounts) {
    const auto pending = std::exchange(mounts.pending, {});
    std::map<std::string, int> trees;  // Sorted, so a folder is mounted before what is inside it.
    for (const auto* list : {&resources.inputs, &pending}) {
        for (const auto& [at, tree] : *list) trees[at] = tree.get();
    }
    if (const auto& [at, tree] = resources.store_folder; tree) trees[at] = tree.get();

    auto reopened = std::exchange(mounts.reopened, {});
    for (const auto& [at, tree] : trees) {
        const std::filesystem::path nearest = nearest_existing(at);
        std::error_code dangling;
        const std::string existing = std::filesystem::canonical(nearest, dangling);
        const bool is_new = nearest != at;
        const bool needs_folder = is_new || S_ISDIR(sys::status_of(tree).st_mode);
        if (dangling || std::filesystem::is_directory(existing) != needs_folder) {
            throw PolicyError{
                sys::format("cannot show an input at {}: {} is in the way. Choose another place with PATH:AT",
                            at, nearest.native())};
        }
        if (is_new) {
            if ((sys::mount_flags(existing) & MS_RDONLY) != 0) {
                reopen_for_writing(existing);
                reopened.push_back(existing);
            }
            const auto real = existing + at.substr(nearest == "/" ? 1 : nearest.native().size());
            if (plan.image_root) note_if_missing(real, mounts.made);
            sys::make_mount_point_for(tree, at);
        }
        sys::attach_tree(tree, is_new ? at : existing);
    }
    for (const auto& folder : reopened) sys::make_read_only(folder);
    for (auto& folder : mounts.writes) protect_git_files(folder, mounts);
    if (plan.image_root && !plan.has_writable_root()) sys::make_read_only("/");
}

}  // namespace agentbox::cell
