#include "cell/files/file_transfer.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cell {

using Kind = protocol::Node::Kind;
using Reason = protocol::Omitted::Reason;

bool FileSender::advance() {
    while (host_.unsent() <= protocol::chunk_size) {
        if (!pieces_.is_done()) {
            post_piece();
        } else if (next_ < listing_.items.size()) {
            begin(listing_.items[next_++]);
        } else {
            return true;
        }
    }
    return false;
}

void FileSender::begin(const Listed& item) {
    const auto omit = [&](Reason reason) { host_.post(protocol::Omitted{item.path, reason}); };
    if (item.omitted) return omit(*item.omitted);
    const bool is_link = item.node.kind == Kind::link;
    if (!is_link && item.node.kind != Kind::file)
        return host_.post(protocol::GotFile{item.path, 0, item.node});

    const int flags = is_link ? O_PATH | O_NOFOLLOW : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    file_ = sys::try_open_beneath(listing_.top.get(), item.path, flags, false);
    const auto target = is_link ? sys::try_read_link(file_.get(), "") : std::nullopt;
    if (!file_ || (is_link ? !target : !S_ISREG(sys::status_of(file_.get()).st_mode)))
        return omit(Reason::unreadable);
    // Holes and hard links count in full.
    const std::uint64_t size = target ? target->size() : sys::status_of(file_.get()).st_size;
    if (size > bytes_left_) return omit(Reason::too_large);
    bytes_left_ -= size;
    host_.post(protocol::GotFile{item.path, size, item.node});
    if (target) return host_.post(protocol::FileData{*target});
    pieces_ = PieceReader{file_.get(), size};
}

/// A file that has shrunk meanwhile is reported as omitted.
void FileSender::post_piece() {
    PieceReader::Buffer buffer;  // NOLINT(*-member-init)
    host_.post(protocol::FileData{pieces_.read(buffer)});
    if (pieces_.is_done() && pieces_.has_shrunk())
        host_.post(protocol::Omitted{listing_.items[next_ - 1].path, Reason::unreadable});
}

namespace {

void give_to(const std::optional<FileOwner>& owner, int folder, const std::string& name) {
    if (owner)
        sys::check(
            ::fchownat(folder, name.c_str(), owner->user, owner->group, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH),
            "give a file to its user");
}

/// For a tree that no program has touched. Returns whether it has a mount, which stays with the folders that
/// lead to it.
bool remove_all_but_mounts(int parent, const std::string& name) {
    const sys::Fd entry = sys::try_open_beneath(parent, name, O_PATH | O_NOFOLLOW, false);
    if (!entry && errno == EXDEV) return true;
    const auto mode = sys::status_of(sys::check(entry.get(), "remove {}", name)).st_mode;
    bool has_mount = false;
    if (S_ISDIR(mode)) {
        if ((mode & S_IRWXU) != S_IRWXU) ::fchmodat(parent, name.c_str(), S_IRWXU, 0);
        const sys::Fd folder = sys::open_at(entry.get(), ".", O_RDONLY | O_DIRECTORY);
        for (const auto& inner : sys::list_folder(folder.get()))
            has_mount = remove_all_but_mounts(folder.get(), inner) || has_mount;
    }
    if (!has_mount)
        sys::check(::unlinkat(parent, name.c_str(), S_ISDIR(mode) ? AT_REMOVEDIR : 0), "remove {}", name);
    return has_mount;
}

}  // namespace

sys::Fd make_folders_safely(const std::string& path, const std::optional<FileOwner>& owner) {
    const bool is_new = owner && !sys::try_status(path);
    if (is_new) make_folders_safely(sys::parent_of(path), owner);
    sys::Fd folder = sys::make_folders_beneath(sys::open_path("/", O_PATH).get(), "." + path, 0755);
    if (is_new) give_to(owner, folder.get(), "");
    return folder;
}

std::optional<protocol::Start> FileReceiver::accept(protocol::ToCell message,
                                                    const std::optional<FileOwner>& owner) try {
    owner_ = owner;
    if (const auto* data = std::get_if<protocol::FileData>(&message)) {
        if (file_) sys::write_all(file_.get(), data->bytes);
        if (!file_) link_target_ += data->bytes;
        return std::nullopt;
    }
    finish_last();
    const auto* file = std::get_if<protocol::PutFile>(&message);
    if (file == nullptr) {
        set_folder_modes();
        return std::get<protocol::Start>(std::move(message));
    }
    put(*file);
    return std::nullopt;
} catch (const std::system_error& error) {
    discard_last();
    const int code = error.code().value();
    if (code == ENOSPC)
        throw PolicyError{
            "the call's code and files do not fit in the cell; raise limits.disk, or in a session delete "
            "files with a command or a Python step"};
    if (code != EROFS && code != EEXIST && code != ENOTDIR && code != ELOOP && code != EACCES &&
        code != EBUSY)
        throw;
    throw PolicyError{sys::format("a file of the call collides with a read-only path, a folder or a link: {}",
                                  error.what())};
}

void FileReceiver::put(const protocol::PutFile& file) {
    const auto path = folder_.path() + file.path;
    parent_ = make_folders_safely(sys::parent_of(path), owner_);
    name_ = sys::name_of(path);
    node_ = file.node;
    const auto old = sys::try_status(name_, parent_.get());
    const bool replaces = old && !S_ISDIR(old->st_mode);
    written_name_ = replaces ? sys::random_staging_name() : name_;
    if (replaces && node_.kind != Kind::file) ::unlinkat(parent_.get(), name_.c_str(), 0);
    // Nodes have times only when a session is being branched, before any program has run in the new one.
    if (old && S_ISDIR(old->st_mode) && node_.modified && node_.kind != Kind::folder)
        remove_all_but_mounts(parent_.get(), name_);

    if (node_.kind == Kind::file) {
        file_ = sys::open_at(parent_.get(), written_name_, O_WRONLY | O_CREAT | O_EXCL, node_.mode & 0777U);
        give_to(owner_, file_.get(), "");
        if (node_.modified) ::fchmod(file_.get(), node_.mode & 0777U);
    } else if (node_.kind == Kind::folder || node_.kind == Kind::fresh_folder) {
        const sys::Fd made = sys::make_folders_beneath(parent_.get(), name_, (node_.mode & 0777U) | S_IRWXU);
        if (!old) give_to(owner_, made.get(), "");
        if (node_.modified) folder_modes_.emplace(path, node_.mode & 01777U);
    }
}

/// Runs last, and innermost first, since a folder's own permissions may keep files from being put in it.
void FileReceiver::set_folder_modes() {
    for (const auto& [path, mode] : std::exchange(folder_modes_, {}))
        sys::check(::chmod(path.c_str(), mode), "set the permissions of {}", path);
}

void FileReceiver::finish_last() {
    if (!link_target_.empty())
        sys::check(::symlinkat(std::exchange(link_target_, {}).c_str(), parent_.get(), name_.c_str()),
                   "make the link {}", name_);
    if (file_ && node_.modified) {
        const timespec time{*node_.modified / std::nano::den, *node_.modified % std::nano::den};
        ::futimens(file_.get(), std::array{time, time}.data());
    }
    if (file_ && written_name_ != name_)
        sys::check(::renameat(parent_.get(), written_name_.c_str(), parent_.get(), name_.c_str()),
                   "replace {}", name_);
    file_.close();
    parent_.close();
}

void FileReceiver::discard_last() {
    if (file_) ::unlinkat(parent_.get(), written_name_.c_str(), 0);
    file_.close();
}

}  // namespace agentbox::cell
