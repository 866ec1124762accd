#include "base/sys/file_transaction.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cstdio>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "base/sys/tree.hpp"

namespace agentbox::sys {
namespace {

/// NFS and gVisor lack renameat2's flags.
bool lacks_rename_flags() {
    return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP;
}

int rename_to_unused(int from_folder, const std::string& from, int to_folder, const std::string& to) {
    if (::renameat2(from_folder, from.c_str(), to_folder, to.c_str(), RENAME_NOREPLACE) == 0) return 0;
    if (!lacks_rename_flags()) return -1;
    if (!try_status(to, to_folder)) return ::renameat(from_folder, from.c_str(), to_folder, to.c_str());
    errno = EEXIST;
    return -1;
}

}  // namespace

FileTransaction::FileTransaction(int top, std::string staging_name)
    : top_{top}, staging_name_{std::move(staging_name)} {
    // Remove what a killed attempt left, even if nothing needs staging now.
    if (try_status(staging_name_, top_)) stagings_.emplace(".", make_staging("."));
}

FileTransaction::~FileTransaction() {
    bool is_undone = true;
    for (auto undo = undo_.rbegin(); undo != undo_.rend(); ++undo) {
        try {
            (*undo)();
        } catch (const std::exception&) {
            is_undone = false;  // Keep the staging folders: one may hold a file's only copy.
        }
    }
    for (const auto& [mount, staging] : stagings_) {
        if (is_undone) try_remove_tree(staging.name, staging.parent.get());
        ::flock(staging.folder.get(), LOCK_UN);  // A fork may have the descriptor too.
    }
}

Fd FileTransaction::open_parent(const std::string& path) const {
    return Fd{check(try_open_beneath(top_, parent_of(path), O_PATH | O_DIRECTORY).release(),
                    "open the folder of {}", path)};
}

std::string FileTransaction::mount_of(const std::string& path) const {
    const auto folder = parent_of(path);
    if (try_open_beneath(top_, folder, O_PATH | O_DIRECTORY, false) || errno != EXDEV) return ".";
    const auto name = name_of(folder);
    const Fd parent = try_open_beneath(top_, parent_of(folder), O_PATH | O_DIRECTORY);
    const bool is_mount = parent && !try_open_beneath(parent.get(), name, O_PATH, false) && errno == EXDEV;
    return is_mount ? folder : mount_of(folder);
}

/// The lock tells a folder that is in use from one that a killed process left.
FileTransaction::Staging FileTransaction::make_staging(const std::string& mount) const {
    Staging staging{try_open_beneath(top_, mount, O_PATH | O_DIRECTORY), staging_name_};
    const int parent = check(staging.parent.get(), "open {}", mount);
    while (true) {
        const bool is_new = ::mkdirat(parent, staging.name.c_str(), S_IRWXU) == 0;
        if (!is_new && errno != EEXIST) check(-1, "write in the folder");
        staging.folder = try_open_beneath(parent, staging.name, O_RDONLY | O_DIRECTORY);
        if (is_new && !staging.folder && errno != ENOENT) check(-1, "write in the folder");
        if (!staging.folder || (!is_new && status_of(staging.folder.get()).st_uid != ::geteuid())) {
            staging.name = random_staging_name();
            continue;
        }
        retry([&] { return ::flock(staging.folder.get(), LOCK_EX); });
        const auto named = try_status(staging.name, parent);
        const bool is_there = named && named->st_ino == status_of(staging.folder.get()).st_ino;
        if (is_there && is_new) break;
        if (is_there && !try_remove_tree(staging.name, parent)) staging.name = random_staging_name();
        ::flock(staging.folder.get(), LOCK_UN);
    }
    return staging;
}

FileTransaction::Slot FileTransaction::slot_for(const std::string& path) {
    const auto mount = mount_of(path);
    auto found = stagings_.find(mount);
    if (found == stagings_.end()) found = stagings_.emplace(mount, make_staging(mount)).first;
    Staging& staging = found->second;
    if (!staging.names)
        staging.names = open_at(staging.folder.get(), "names", O_WRONLY | O_CREAT | O_EXCL, 0600);
    Slot slot{staging.folder.get(), std::to_string(slots_++)};
    write_all(staging.names.get(), sys::format("{} {}\n", slot.name, escape_controls(path)));
    return slot;
}

void FileTransaction::move_back(const Slot& slot, const std::string& path, unsigned flags) const {
    const Fd parent = open_parent(path);
    check(flags == RENAME_NOREPLACE
              ? rename_to_unused(slot.folder, slot.name, parent.get(), name_of(path))
              : ::renameat(slot.folder, slot.name.c_str(), parent.get(), name_of(path).c_str()),
          "put back {}", path);
}

void FileTransaction::add_file(const Slot& slot, const std::string& path) {
    check(rename_to_unused(slot.folder, slot.name, open_parent(path).get(), name_of(path)), "add {}", path);
    undo_.emplace_back([this, path] {
        check(::unlinkat(open_parent(path).get(), name_of(path).c_str(), 0), "take back {}", path);
    });
}

FileTransaction::Slot FileTransaction::replace_file(const Slot& slot, const std::string& path) {
    const Fd parent = open_parent(path);
    const auto name = name_of(path);
    if (::renameat2(slot.folder, slot.name.c_str(), parent.get(), name.c_str(), RENAME_EXCHANGE) == 0) {
        const auto old = try_status(slot.name, slot.folder);
        if (old && S_ISDIR(old->st_mode)) {  // A folder has just appeared there, and must stay.
            undo_.emplace_back([this, slot, path] {
                check(::renameat2(slot.folder, slot.name.c_str(), open_parent(path).get(),
                                  name_of(path).c_str(), RENAME_EXCHANGE),
                      "put back {}", path);
            });
            throw_failure(EISDIR, "replace " + path);
        }
        undo_.emplace_back([this, slot, path] { move_back(slot, path, 0); });
        return slot;
    }
    if (!lacks_rename_flags()) check(-1, "replace {}", path);
    Slot old = slot_for(path);
    if (::linkat(parent.get(), name.c_str(), old.folder, old.name.c_str(), 0) != 0) {
        old = remove_file(path);
        add_file(slot, path);
        return old;
    }
    check(::renameat(slot.folder, slot.name.c_str(), parent.get(), name.c_str()), "replace {}", path);
    undo_.emplace_back([this, old, path] { move_back(old, path, 0); });
    return old;
}

FileTransaction::Slot FileTransaction::remove_file(const std::string& path) {
    Slot slot = slot_for(path);
    check(::renameat(open_parent(path).get(), name_of(path).c_str(), slot.folder, slot.name.c_str()),
          "delete {}", path);
    undo_.emplace_back([this, slot, path] { move_back(slot, path, RENAME_NOREPLACE); });
    if (const auto old = try_status(slot.name, slot.folder); old && S_ISDIR(old->st_mode))
        throw_failure(EISDIR, "delete " + path);
    return slot;
}

Fd FileTransaction::add_folder(const std::string& path, mode_t mode) {
    const Fd parent = open_parent(path);
    if (::mkdirat(parent.get(), name_of(path).c_str(), mode) == 0) {
        // It stays if another process has put something in it.
        undo_.emplace_back(
            [this, path] { ::unlinkat(open_parent(path).get(), name_of(path).c_str(), AT_REMOVEDIR); });
    } else if (errno != EEXIST) {
        check(-1, "make the folder {}", path);
    }
    return Fd{check(try_open_beneath(parent.get(), name_of(path), O_PATH | O_DIRECTORY).release(),
                    "make the folder {}", path)};
}

void FileTransaction::remove_folder(const std::string& path) {
    const Fd parent = open_parent(path);
    const auto old = try_status(name_of(path), parent.get());
    check(old ? ::unlinkat(parent.get(), name_of(path).c_str(), AT_REMOVEDIR) : -1, "delete {}", path);
    undo_.emplace_back([this, path, old = old.value_or(status_of(parent.get()))] {
        const Fd above = open_parent(path);
        check(::mkdirat(above.get(), name_of(path).c_str(), S_IRWXU), "put back {}", path);
        const Fd folder = open_at(above.get(), name_of(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
        static_cast<void>(::fchown(folder.get(), old.st_uid, old.st_gid) == 0);
        ::fchmod(folder.get(), old.st_mode & 07777U);
    });
}

void FileTransaction::set_folder_mode(const std::string& path, mode_t mode) {
    const auto set = [this, path](mode_t wanted) {
        const Fd folder = try_open_beneath(top_, path, O_RDONLY | O_DIRECTORY);
        const mode_t old = status_of(check(folder.get(), "open {}", path)).st_mode & 07777U;
        check(::fchmod(folder.get(), (old & ~0777U) | (wanted & 0777U)), "set the permissions of {}", path);
        return old;
    };
    undo_.emplace_back([set, old = set(mode)] { set(old); });
}

}  // namespace agentbox::sys
