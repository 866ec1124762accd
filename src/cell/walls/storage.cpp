#include "cell/walls/storage.hpp"

#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/mount.hpp"

namespace agentbox::cell {

Storage::Storage(const protocol::CellPlan& plan, const sys::Fd& disk, bool executable)
    : plan_{plan}, flags_{static_cast<unsigned long>(MS_NOSUID | MS_NODEV | (executable ? 0 : MS_NOEXEC))} {
    if (disk) {
        sys::restrict_tree(disk.get(), flags_);
        sys::attach_tree(disk.get(), layout::workspace);
    } else {
        // Access times tell a session which files may have been mapped, and so changed without a trace.
        flags_ |= MS_STRICTATIME;
        sys::mount_new("tmpfs", layout::workspace, flags_, plan.scratch_options);
    }
    if (disk || plan.image_root) handle_ = sys::copy_tree(layout::workspace, sys::Submounts::without);
}

std::string Storage::make_folder(mode_t mode, bool is_the_users) {
    auto path = sys::format("{}/{}", path_, folders_++);
    sys::check(::mkdir(path.c_str(), 0755), "make a writable place");
    if (mode != 0755) sys::check(::chmod(path.c_str(), mode), "make a writable place");
    if (is_the_users) give_to_usual_user(plan_, path);
    return path;
}

sys::Fd Storage::copy_for_later() {
    top_ = sys::copy_tree(layout::workspace, sys::Submounts::without);
    return sys::duplicate(top_.get());
}

void Storage::keep_in_reach() {
    top_ = sys::open_path(layout::workspace, O_PATH);
}

void Storage::return_to() {
    sys::check(::fchdir(top_.get()), "enter the cell's storage");
    path_ = ".";
}

std::optional<Storage::MountedOverlay> Storage::try_overlay(const LayeredFolder& folder, unsigned long flags,
                                                            bool is_the_users, bool needs_lower) {
    std::vector<std::string> lower;
    for (const auto& layer : folder.layers)
        sys::attach_tree(layer.get(), lower.emplace_back(make_folder(0755)));
    const auto upper = make_folder(0755, is_the_users);
    const auto work = make_folder(0755);
    auto path = make_folder(0755);
    // Nothing outlives the cell, so fsync need not wait for a disk.
    const auto options = sys::format("lowerdir={},upperdir={},workdir={}{}", sys::joined(lower, ":"), upper,
                                     work, plan_.storage == protocol::StorageKind::memory ? "" : ",volatile");
    if (!sys::try_mount_overlay(path, flags, options)) return std::nullopt;
    const bool hides_files = lower.size() > 1;
    sys::Fd shown = hides_files ? sys::Fd{} : sys::duplicate(folder.layers.back().get());
    if (hides_files && needs_lower) {
        const auto merged = make_folder(0755);
        if (!sys::try_mount_overlay(merged, flags | MS_RDONLY, "lowerdir=" + sys::joined(lower, ":")))
            return std::nullopt;
        shown = sys::open_path(merged, O_PATH);
        sys::check(::umount2(merged.c_str(), MNT_DETACH), "put away an overlay's lower layers");
    }
    // Otherwise code that took over init could find them there.
    if (hides_files) sys::check(::umount2(lower.back().c_str(), MNT_DETACH), "put away the hidden files");
    return MountedOverlay{std::move(path),
                          {folder.at, sys::open_path(upper, O_RDONLY | O_DIRECTORY), std::move(shown)}};
}

void give_to_usual_user(const protocol::CellPlan& plan, const std::string& path) {
    if (plan.users && !plan.users->is_pretended)
        sys::check(::lchown(path.c_str(), plan.users->usual.id, plan.users->usual.group),
                   "give {} to its user", path);
}

void mount_shared_memory(const protocol::CellPlan& plan, unsigned long flags) {
    const auto size = plan.limits.memory ? std::to_string(*plan.limits.memory) : "50%";
    sys::mount_new("tmpfs", layout::shared_memory, flags, "mode=1777,size=" + size);
}

}  // namespace agentbox::cell
