#include "cell/observe/folder_copy_up.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"
#include "base/trees/packer.hpp"

namespace agentbox::cell {
namespace {

constexpr int deepest_copy_up = 200;

sys::Fd try_open_inner(int parent, const std::string& name) {
    return sys::try_open_beneath(parent, name, O_RDONLY | O_DIRECTORY, false);
}

void copy_metadata(int from, const struct stat& status, int to) {
    static_cast<void>(::fchown(to, status.st_uid, status.st_gid) == 0);
    for (const auto& [name, value] : trees::attributes_of(from))
        ::fsetxattr(to, name.c_str(), value.data(), value.size(), 0);
    ::fchmod(to, status.st_mode & 07777U);
    ::futimens(to, std::array{status.st_atim, status.st_mtim}.data());
}

bool try_copy_up(int parent, const std::string& name, int depth) {
    const sys::Fd old = try_open_inner(parent, name);
    const auto staging = sys::random_staging_name();
    if (!old || depth > deepest_copy_up || ::mkdirat(parent, staging.c_str(), S_IRWXU) != 0) return false;
    const auto status = sys::status_of(old.get());
    const sys::Fd fresh = try_open_inner(parent, staging);
    // Another user of the cell may have swapped it for a folder of their own.
    if (!fresh || sys::status_of(fresh.get()).st_uid != ::geteuid()) return false;

    const auto try_move = [](int from, int to, const std::string& inner) {
        return ::renameat2(from, inner.c_str(), to, inner.c_str(), RENAME_NOREPLACE) == 0;
    };
    const bool is_emptied = std::ranges::all_of(sys::list_folder(old.get()), [&](const std::string& inner) {
        return try_move(old.get(), fresh.get(), inner) ||
               (errno == EXDEV && try_copy_up(old.get(), inner, depth + 1) &&
                try_move(old.get(), fresh.get(), inner));
    });
    if (is_emptied) copy_metadata(old.get(), status, fresh.get());
    if (is_emptied && ::renameat(parent, staging.c_str(), parent, name.c_str()) == 0) return true;
    for (const auto& inner : sys::list_folder(fresh.get())) try_move(fresh.get(), old.get(), inner);
    ::unlinkat(parent, staging.c_str(), AT_REMOVEDIR);
    return false;
}

const Overlay* overlay_around(const Mounts& mounts, const std::string& path) {
    const Overlay* nearest = mounts.root ? &*mounts.root : nullptr;
    const auto consider = [&](const Overlay& folder) {
        if (sys::is_within(path, folder.at) && (nearest == nullptr || folder.at.size() > nearest->at.size()))
            nearest = &folder;
    };
    if (mounts.workspace) consider(*mounts.workspace);
    std::ranges::for_each(mounts.writes, consider);
    return nearest;
}

}  // namespace

bool is_lower_git_object(const CellContext& cell, const std::string& path) {
    const auto objects = path.rfind("/objects/");
    const Overlay* overlay = overlay_around(cell.handles.mounts, path);
    if (objects == std::string::npos || overlay == nullptr || path == overlay->at ||
        !sys::try_status(path.substr(0, objects) + "/HEAD"))
        return false;
    const auto inner = path.substr(sys::join(overlay->at, "").size());
    return !sys::try_open_beneath(overlay->upper.get(), inner, O_PATH) ||
           (overlay->lower && sys::try_open_beneath(overlay->lower.get(), inner, O_PATH));
}

void copy_up_folder(const CellContext& cell, const std::string& path) {
    const Overlay* overlay = overlay_around(cell.handles.mounts, path);
    if (overlay == nullptr || path == overlay->at) return;
    const auto inner = path.substr(sys::join(overlay->at, "").size());
    if (overlay->lower && !sys::try_open_beneath(overlay->lower.get(), inner, O_PATH | O_DIRECTORY)) return;
    const sys::Fd parent =
        sys::try_open_beneath(sys::open_path("/", O_PATH).get(), "." + sys::parent_of(path), O_PATH);
    // It may be in a mount that covers the overlay.
    const auto top = sys::try_status(overlay->at);
    if (!parent || !top || sys::status_of(parent.get()).st_dev != top->st_dev) return;
    // Overlayfs gives a folder that is in both layers one link. With more, it is only in the upper layer.
    const auto status = sys::try_status(sys::name_of(path), parent.get());
    if (status && status->st_nlink > 1 && sys::try_open_beneath(overlay->upper.get(), inner, O_PATH)) return;
    try {
        try_copy_up(parent.get(), sys::name_of(path), 0);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a program has removed it meanwhile.
    }
}

}  // namespace agentbox::cell
