#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "cell/walls/resources.hpp"

namespace agentbox::cell {

/// What init keeps of an overlay, to see what the cell has changed.
struct Overlay {
    std::string at;
    sys::Fd upper;
    sys::Fd lower;      ///< It never shows a hidden file, and may be empty if there are any.
    sys::Fd context{};  ///< From fspick, for a folder of `write`. See host::OverlayCaches.
    /// For such a folder: a copy of .git/config, open for writing, and its mount until that is attached.
    sys::Fd git_config{};
    sys::Fd git_config_mount{};
};

/// The one file system that holds all that a cell writes. While the cell is being built it is mounted at
/// /workspace, and its folders are bound or overlaid from there. Nothing of it but those stays in view.
class Storage {
public:
    /// With no `disk`, it is a new tmpfs.
    Storage(const protocol::CellPlan& plan, const sys::Fd& disk, bool executable);

    /// Makes a folder in it, and returns the path.
    [[nodiscard]] std::string make_folder(mode_t mode, bool is_the_users = false);

    struct MountedOverlay {
        std::string path;
        Overlay overlay;
    };
    /// Mounts an overlay whose changes are stored here. Returns nothing, with errno set, if the kernel
    /// refuses.
    std::optional<MountedOverlay> try_overlay(const LayeredFolder& folder, unsigned long flags,
                                              bool is_the_users, bool needs_lower = false);

    /// Returns a mount of it, which must be attached and covered, for a root that is about to be replaced.
    /// `return_to` will lead there.
    sys::Fd copy_for_later();

    /// Call before it is covered, if overlays are to be made afterwards.
    void keep_in_reach();

    /// Makes it the working folder, so that the functions above work while it is covered.
    void return_to();

    [[nodiscard]] unsigned long flags() const { return flags_; }

    /// A view of it with nothing mounted inside, for measuring. It is empty for a tmpfs that is the
    /// workspace's.
    sys::Fd take_handle() { return std::move(handle_); }

private:
    const protocol::CellPlan& plan_;
    unsigned long flags_;
    sys::Fd handle_;
    sys::Fd top_;
    const char* path_ = layout::workspace;
    int folders_ = 0;
};

/// In a cell that has users, gives a path to the usual one.
void give_to_usual_user(const protocol::CellPlan& plan, const std::string& path);

/// For a cell on disk. Like all memory, it is held by limits.memory.
void mount_shared_memory(const protocol::CellPlan& plan, unsigned long flags);

}  // namespace agentbox::cell
