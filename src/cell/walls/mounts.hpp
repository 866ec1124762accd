#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "cell/walls/resources.hpp"
#include "cell/walls/storage.hpp"

namespace agentbox::cell {

/// What init keeps of the cell's mounts.
struct Mounts {
    sys::Fd storage{};  ///< See Storage::take_handle.
    std::optional<Overlay> root{};
    std::optional<Overlay> workspace{};
    std::vector<Overlay> writes{};
    std::set<std::string> made{};  ///< Mount points that init made in an image's root, which no snapshot has.
    std::vector<std::string> git_files{};  ///< Those that are read-only in `writes`.
    sys::Fd hosts{};                       ///< /etc/hosts in an image's root, open for appending.
    std::vector<InputTree> pending{};      ///< Overlays that mount_inputs is to attach.
    std::vector<std::string> reopened{};   ///< Folders that mount_inputs is to make read-only again.
    std::unique_ptr<Storage> for_late_overlay{};
};

/// Mounts the writable places, or enters the image's root. It restores the parts of the root that they cover.
Mounts mount_writable_places(const protocol::CellPlan& plan, const CellResources& resources,
                             bool executable = true);

/// For a cell with late folders. It gets a root of its own in which to make their places, since a root that
/// was replaced later would be outside its Landlock rules. Returns the folders for `Mounts::reopened`.
std::vector<std::string> reopen_root(const protocol::CellPlan& plan);

/// Makes the overlay of a cell with late folders, for mount_inputs to attach.
void add_late_overlay(const CellResources& late, Mounts& mounts);

void mount_terminals(const protocol::CellPlan& plan);

/// Covers the template's /proc with the cell's own.
void mount_proc(const protocol::CellPlan& plan);

/// A second /proc for init alone, with only the cell's processes in it. It is attached nowhere, so no path
/// leads to it. Empty if the kernel refuses.
sys::Fd try_mounting_writable_proc();

/// Covers the parts of /proc that show the host, or all of it unless it is `visible`.
void mask_proc(const protocol::CellPlan& plan, bool visible);

/// Attaches each input and pending overlay, making a place for it even where the root is read-only. Then it
/// makes an image's root read-only, unless that is to be writable.
void mount_inputs(const protocol::CellPlan& plan, const CellResources& resources, Mounts& mounts);

}  // namespace agentbox::cell
