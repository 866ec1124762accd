#include "base/trees/unpacker.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/tree.hpp"

namespace agentbox::trees {
namespace {

using Kind = Entry::Kind;

constexpr unsigned overflow_id = 65'534;

bool is_a_folder(const std::optional<struct stat>& status) {
    return status && S_ISDIR(status->st_mode);
}

bool is_a_whiteout(const std::optional<struct stat>& status) {
    return status && S_ISCHR(status->st_mode);
}

std::array<timespec, 2> times_at(std::int64_t nanoseconds) {
    nanoseconds = std::max<std::int64_t>(nanoseconds, 0);
    const timespec time{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
    return {time, time};
}

std::string path_of(const sys::Fd& file) {
    return sys::format("/proc/self/fd/{}", file.get());
}

/// An overlay may give a file another inode number when it is moved.
bool is_same_version(const struct stat& one, const struct stat& other) {
    return one.st_size == other.st_size &&
           sys::nanoseconds_of(one.st_mtim) == sys::nanoseconds_of(other.st_mtim);
}

unsigned mapped_id(unsigned id) {
    return id < layout::id_count ? id : overflow_id;
}

}  // namespace

Unpacker::Unpacker(int top, Destination destination)
    : top_{top},
      destination_{destination},
      sets_owners_{destination != Destination::host &&
                   (destination != Destination::cell || ::geteuid() == 0)} {}

sys::Fd Unpacker::try_open_folder(const std::string& path) const {
    constexpr int flags = O_PATH | O_DIRECTORY;
    if (destination_ == Destination::host) return sys::try_open_beneath(top_, path, flags);
    if (destination_ == Destination::layer) return sys::try_open_in_root(top_, path, flags);
    return sys::Fd{::openat(top_, path.c_str(), flags | O_CLOEXEC)};
}

sys::Fd Unpacker::open_or_make_folder(const std::string& path, int links_left) const {
    if (sys::Fd folder = try_open_folder(path)) return folder;
    const sys::Fd parent =
        path == "." || path == "/" ? sys::Fd{} : open_or_make_folder(sys::parent_of(path), links_left);
    const auto name = sys::name_of(path);
    const auto target = sys::try_read_link(parent.get(), name);
    if (target && destination_ != Destination::host && links_left > 0) {  // Its target does not exist yet.
        const auto led_to =
            (std::filesystem::path{sys::parent_of(path)} / *target / "").lexically_normal().parent_path();
        return open_or_make_folder(led_to.empty() ? "." : led_to.native(), links_left - 1);
    }
    const bool replaces =
        is_a_whiteout(sys::try_status(name, parent.get())) && destination_ == Destination::layer;
    if (replaces) ::unlinkat(parent.get(), name.c_str(), 0);
    if (::mkdirat(parent.get(), name.c_str(), 0755) != 0 && errno != EEXIST)
        sys::check(-1, "make the folder {}", path);
    if (replaces)
        sys::check(::fsetxattr(sys::open_at(parent.get(), name, O_RDONLY).get(), opaque_attribute, "y", 1, 0),
                   "replace {}", path);
    return sys::Fd{sys::check(try_open_folder(path).release(), "open the folder {}", path)};
}

void Unpacker::enter(const std::string& folder) {
    if (folder_ && folder == folder_path_) return;
    leave_folder();
    folder_ = open_or_make_folder(folder);
    folder_path_ = folder;
    folder_status_ = sys::status_of(folder_.get());
    // A cache such as Go's has read-only folders, which only root could write in as they are.
    if (!sets_owners_ && folder != "." && (folder_status_.st_mode & S_IWUSR) == 0)
        ::fchmodat(folder_.get(), ".", (folder_status_.st_mode & 07777U) | S_IWUSR, 0);
}

void Unpacker::leave_folder() {
    if (!folder_) return;
    if (!sets_owners_ && folder_path_ != "." && (folder_status_.st_mode & S_IWUSR) == 0)
        ::fchmodat(folder_.get(), ".", folder_status_.st_mode & 07777U, 0);
    if (destination_ == Destination::layer || destination_ == Destination::branch)
        ::utimensat(folder_.get(), ".", std::array{folder_status_.st_atim, folder_status_.st_mtim}.data(), 0);
    folder_.close();
}

void Unpacker::add(const Entry& entry) {
    end_file();
    entry_ = entry;
    if (entry.path.empty()) {
        if (entry.kind != Kind::emptied || destination_ != Destination::layer) return;
        enter(".");
        return mark_opaque(".");
    }
    enter(sys::parent_of(entry.path));
    written_name_ = name_ = sys::name_of(entry.path);
    const auto old = sys::try_status(name_, folder_.get());
    if (entry.kind == Kind::folder) return add_folder(old);
    entry.kind == Kind::gone || entry.kind == Kind::emptied ? remove_below(old) : make(old);
}

void Unpacker::make_way(const std::optional<struct stat>& old) const {
    if (!old) return;
    if (is_a_folder(old) && (destination_ == Destination::cell || destination_ == Destination::host))
        sys::throw_failure(EISDIR, "replace " + entry_.path);
    const bool is_gone = is_a_folder(old) ? sys::try_remove_tree(name_, folder_.get())
                                          : ::unlinkat(folder_.get(), name_.c_str(), 0) == 0;
    sys::check(is_gone ? 0 : -1, "replace {}", entry_.path);
}

void Unpacker::mark_opaque(const std::string& name) const {
    const sys::Fd folder = sys::open_at(folder_.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    sys::check(::fsetxattr(folder.get(), opaque_attribute, "y", 1, 0), "mark {} as replaced", entry_.path);
}

void Unpacker::add_folder(const std::optional<struct stat>& old) {
    if (old && S_ISLNK(old->st_mode) && destination_ == Destination::cell && try_open_folder(entry_.path))
        return;
    if (!is_a_folder(old)) {
        make_way(old);
        sys::check(::mkdirat(folder_.get(), name_.c_str(), S_IRWXU), "make the folder {}", entry_.path);
        if (old && destination_ == Destination::layer) mark_opaque(name_);
    }
    try {
        set_metadata(sys::open_at(folder_.get(), name_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW).get());
    } catch (const std::system_error& error) {
        // A folder on the way may be another user's, or read-only.
        const int number = error.code().value();
        if (!is_a_folder(old) || (number != EPERM && number != EROFS && number != EACCES)) throw;
    }
}

/// In a layer, a removal hides only the layers below, wherever it comes among its own layer's entries.
void Unpacker::remove_below(const std::optional<struct stat>& old) {
    if (destination_ == Destination::branch) {
        make_way(old);
    } else if (destination_ != Destination::layer) {
        sys::throw_failure(EINVAL, "remove " + entry_.path);
    } else if (is_a_folder(old)) {
        mark_opaque(name_);
    } else if (entry_.kind == Kind::emptied) {
        make_way(old);
        sys::check(::mkdirat(folder_.get(), name_.c_str(), 0755), "make the folder {}", entry_.path);
        mark_opaque(name_);
    } else if (!old) {
        sys::check(::mknodat(folder_.get(), name_.c_str(), S_IFCHR, 0), "mark {} as removed", entry_.path);
    }
}

void Unpacker::make(const std::optional<struct stat>& old) {
    const bool is_for_host = destination_ == Destination::host;
    if (is_for_host && entry_.kind == Kind::pipe) return;
    if (entry_.kind == Kind::hard_link && entry_.target == entry_.path) return;
    git_folder_.close();
    if (is_for_host && !is_a_folder(old) && entry_.kind == Kind::file && try_open_unnamed_file()) return;
    if (is_for_host && !is_a_folder(old) && (old || entry_.kind == Kind::file)) {
        written_name_ = sys::random_staging_name();
    } else {
        make_way(old);
    }
    const char* name = written_name_.c_str();
    if (entry_.kind == Kind::file) {
        file_ =
            sys::Fd{sys::check(::openat(folder_.get(), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                               "write {}", entry_.path)};
        return;
    }
    if (entry_.kind == Kind::hard_link) {
        const sys::Fd first = try_open_folder(sys::parent_of(entry_.target));
        sys::check(
            first ? ::linkat(first.get(), sys::name_of(entry_.target).c_str(), folder_.get(), name, 0) : -1,
            "link {} to {}", entry_.path, entry_.target);
    } else {
        sys::check(entry_.kind == Kind::link ? ::symlinkat(entry_.target.c_str(), folder_.get(), name)
                                             : ::mkfifoat(folder_.get(), name, 0600),
                   "make {}", entry_.path);
        if (entry_.kind == Kind::pipe) ::fchmodat(folder_.get(), name, entry_.mode & 0777U, 0);
        if (sets_owners_)
            ::fchownat(folder_.get(), name, mapped_id(entry_.user), mapped_id(entry_.group),
                       AT_SYMLINK_NOFOLLOW);
        ::utimensat(folder_.get(), name, times_at(entry_.modified).data(), AT_SYMLINK_NOFOLLOW);
    }
    if (is_for_host)
        sys::check(::renameat(folder_.get(), name, folder_.get(), name_.c_str()), "write {}", entry_.path);
}

/// Whoever lists the folder meanwhile, as `git add -A` does, must not find a file that is about to go.
bool Unpacker::try_open_unnamed_file() {
    file_ = sys::Fd{::openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600)};
    if (file_ && !sys::try_status(path_of(file_))) file_.close();  // It could not be linked.
    if (file_) written_name_.clear();
    return static_cast<bool>(file_);
}

bool Unpacker::try_link_file(int folder, const std::string& name) const {
    return ::linkat(AT_FDCWD, path_of(file_).c_str(), folder, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

/// Only a file with a name can replace another. In .git, neither git nor an editor notices that name.
void Unpacker::give_staging_name() {
    if (!written_name_.empty()) return;
    auto name = sys::random_staging_name();
    git_folder_ = sys::try_open_beneath(top_, ".git", O_PATH | O_DIRECTORY, false);
    if (!git_folder_ || !try_link_file(git_folder_.get(), name)) {
        git_folder_.close();
        sys::check(try_link_file(folder_.get(), name) ? 0 : -1, "write {}", entry_.path);
    }
    written_name_ = std::move(name);
}

/// The owner comes first, since changing it clears the set-id bits.
void Unpacker::set_metadata(int fd) const {
    const bool is_for_host = destination_ == Destination::host;
    if (sets_owners_)
        sys::check(::fchown(fd, mapped_id(entry_.user), mapped_id(entry_.group)), "set the owner of {}",
                   entry_.path);
    for (const auto& [name, value] : entry_.attributes) {
        // As in Docker, one that the file system or the cell's ids cannot hold is dropped.
        if (!is_for_host && is_carried_attribute(name))
            ::fsetxattr(fd, name.c_str(), value.data(), value.size(), 0);
    }
    // The user must be able to read and remove what arrives.
    const mode_t needed = entry_.kind == Kind::folder ? S_IRUSR | S_IXUSR : S_IRUSR;
    sys::check(::fchmod(fd, is_for_host ? (entry_.mode & 0777U) | needed : entry_.mode & 07777U),
               "set the mode of {}", entry_.path);
    if (!is_for_host || entry_.kind == Kind::file) ::futimens(fd, times_at(entry_.modified).data());
}

void Unpacker::begin_extent(Extent extent) {
    if (file_)
        sys::check(::lseek(file_.get(), static_cast<off_t>(extent.offset), SEEK_SET), "write {}",
                   entry_.path);
}

void Unpacker::add_bytes(std::string_view bytes) {
    while (file_ && !bytes.empty())
        bytes.remove_prefix(
            sys::check(sys::retry([&] { return ::write(file_.get(), bytes.data(), bytes.size()); }),
                       "write {}", entry_.path));
}

void Unpacker::complete_contents() const {
    if (std::cmp_not_equal(::lseek(file_.get(), 0, SEEK_CUR), entry_.size))  // It ends in a hole.
        sys::check(::ftruncate(file_.get(), static_cast<off_t>(entry_.size)), "write {}", entry_.path);
    set_metadata(file_.get());
}

void Unpacker::end_file() {
    if (!file_) return;
    complete_contents();
    if (written_name_.empty() && try_link_file(folder_.get(), name_)) written_name_ = name_;
    give_staging_name();
    if (written_name_ != name_)
        sys::check(::renameat(staging_folder(), written_name_.c_str(), folder_.get(), name_.c_str()),
                   "write {}", entry_.path);
    file_.close();
}

/// A look and then a rename would lose a save that came between them. An exchange can be looked at
/// afterwards.
std::optional<struct stat> Unpacker::try_end_file_over(const std::optional<struct stat>& expected) {
    complete_contents();
    const auto written = sys::status_of(file_.get());
    if (!expected && written_name_.empty()) {
        if (!try_link_file(folder_.get(), name_)) {
            sys::check(errno == EEXIST ? 0 : -1, "write {}", entry_.path);
            return std::nullopt;
        }
        file_.close();
        return written;
    }
    // ext4 does this for a rename but not for an exchange, so that a crash leaves no empty file.
    if (expected) ::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    const auto is_expected = [&](const std::optional<struct stat>& found) {
        return found && expected ? is_same_version(*found, *expected) && !is_a_folder(found)
                                 : !found && !expected;
    };
    if (!is_expected(sys::try_status(name_, folder_.get()))) return std::nullopt;
    give_staging_name();
    const auto rename = [this](unsigned flags) {
        return ::renameat2(staging_folder(), written_name_.c_str(), folder_.get(), name_.c_str(), flags);
    };
    if (rename(expected ? RENAME_EXCHANGE : RENAME_NOREPLACE) != 0) {
        if (errno == EEXIST) return std::nullopt;
        sys::check(rename(0), "write {}", entry_.path);  // NFS and gVisor lack those flags.
    } else if (expected && !is_expected(sys::try_status(written_name_, staging_folder()))) {
        if (rename(RENAME_EXCHANGE) == 0) return std::nullopt;
        file_.close();  // So that nothing removes what was displaced.
        sys::check(rename(0), "put back {}", entry_.path);
        sys::throw_failure(EBUSY, "write " + entry_.path);
    } else if (expected) {
        ::unlinkat(staging_folder(), written_name_.c_str(), 0);
    }
    file_.close();
    return written;
}

void Unpacker::discard_file() {
    if (file_ && !written_name_.empty()) ::unlinkat(staging_folder(), written_name_.c_str(), 0);
    file_.close();
}

void Unpacker::finish() {
    end_file();
    leave_folder();
}

}  // namespace agentbox::trees
