#include "cell/files/open_folder.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/trees/packer.hpp"

namespace agentbox::cell {
namespace {

constexpr int deepest_saved = 200;  // Each level takes three descriptors.

/// Changes the mode through a handle, since the name could be swapped for a link.
sys::Fd open_with_added_mode(int proc, int folder, const std::string& name, int flags, mode_t added) {
    const sys::Fd handle = sys::try_open_beneath(folder, name, O_PATH, false);
    const mode_t mode = sys::status_of(sys::check(handle.get(), "open")).st_mode & 07777U;
    ::fchmodat(proc, sys::format("self/fd/{}", handle.get()).c_str(), mode | added, 0);
    sys::Fd opened = sys::try_open_beneath(folder, name, flags, false);
    const int error = errno;
    ::fchmodat(proc, sys::format("self/fd/{}", handle.get()).c_str(), mode, 0);
    if (!opened) sys::throw_failure(error, "open");
    return opened;
}

bool has_replaced_lower(int upper) {
    char mark = 0;
    return ::fgetxattr(upper, trees::opaque_attribute, &mark, 1) == 1 && mark == 'y';
}

/// Empty if there is no such folder. Any other failure would make a rollback skip or remove files.
sys::Fd open_in_layer(int layer, const std::string& path) {
    if (layer < 0) return {};
    sys::Fd folder = sys::try_open_beneath(layer, path, O_RDONLY | O_DIRECTORY, false);
    if (!folder && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) sys::throw_failure(errno, "open");
    return folder;
}

}  // namespace

sys::Fd open_despite_mode(int proc, int folder, const std::string& name, int flags, mode_t needed) {
    flags |= O_NONBLOCK | O_NOCTTY;
    // Reading must not move the time of access, which tells that a file may have been mapped.
    if (sys::Fd opened = sys::try_open_beneath(folder, name, flags | O_NOATIME, false)) return opened;
    if (sys::Fd opened = sys::try_open_beneath(folder, name, flags, false)) return opened;
    if (errno != EACCES) sys::throw_failure(errno, "open");
    return open_with_added_mode(proc, folder, name, flags, needed);
}

SavedNode describe(int folder, const std::string& name, const FileStatus& status, int opened) {
    SavedNode node{.file = status.id,
                   .metadata = status.metadata,
                   .size = status.size,
                   .has_other_names = status.has_other_names};
    if (S_ISLNK(status.metadata.mode)) node.target = sys::try_read_link(folder, name).value_or("");
    if (opened < 0) return node;
    for (auto& [key, value] : trees::attributes_of(opened))
        node.attributes.emplace_back(key, std::move(value));
    return node;
}

SavedTree describe_lower(int lower, const std::string& name) {
    const auto status = lower >= 0 ? FileStatus::of(lower, name) : std::nullopt;
    const mode_t mode = status ? status->metadata.mode : 0;
    if (!status || S_ISCHR(mode) || S_ISBLK(mode)) return nullptr;
    const sys::Fd opened = S_ISREG(mode) || S_ISDIR(mode)
                               ? sys::try_open_beneath(lower, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, false)
                               : sys::Fd{};
    auto node = std::make_shared<SavedNode>(describe(lower, name, *status, opened.get()));
    node->changed_in_lower = status->changed;
    node->shows_lower = status->is_folder();
    return node;
}

OpenFolder::OpenFolder(const TreeContext& context) : context_{context}, path_{context.place.path} {
    const WritablePlace& place = context.place;
    const auto handle = sys::format("self/fd/{}", place.top.get());
    status_ = FileStatus::of(place.top.get()).value_or(FileStatus{});
    // Even "." cannot be looked up in a folder that may not be searched.
    if ((status_.metadata.mode & S_IXUSR) == 0)
        is_unlocked_ =
            ::fchmodat(context.proc, handle.c_str(), (status_.metadata.mode & 07777U) | S_IRWXU, 0) == 0;
    open(place.top.get(), ".");
    shows_lower_ = place.upper >= 0;
    open_layers(place.upper, place.lower, place.path_in_overlay);
}

OpenFolder::OpenFolder(const OpenFolder& parent, const std::string& name)
    : context_{parent.context_},
      path_{parent.path_of(name)},
      depth_{parent.depth_ + 1},
      status_{FileStatus::of(parent.fd(), name).value_or(FileStatus{})},
      shows_lower_{parent.shows_lower_} {
    if (parent.is_at_deepest()) sys::throw_failure(ENAMETOOLONG, "open");
    open(parent.fd(), name);
    open_layers(parent.shows_lower_ ? parent.upper_.get() : -1, parent.lower(), name);
}

void OpenFolder::open(int parent, const std::string& name) {
    fd_ = open_despite_mode(context_.proc, parent, name, O_RDONLY | O_DIRECTORY, S_IRWXU);
    constexpr mode_t for_listing = S_IRUSR | S_IXUSR;
    if ((status_.metadata.mode & for_listing) != for_listing) make_writable();
}

void OpenFolder::open_layers(int upper, int lower, const std::string& path) {
    upper_ = open_in_layer(upper, path);
    lower_ = open_in_layer(lower, path);
    if (upper_ && has_replaced_lower(upper_.get())) shows_lower_ = false;
}

OpenFolder::~OpenFolder() {
    if (is_unlocked_) ::fchmod(fd(), status_.metadata.mode & 07777U);
}

void OpenFolder::make_writable() {
    if (!is_unlocked_ && (status_.metadata.mode & S_IRWXU) != S_IRWXU)
        is_unlocked_ = ::fchmod(fd(), (status_.metadata.mode & 07777U) | S_IRWXU) == 0;
}

bool OpenFolder::is_at_deepest() const {
    return depth_ >= deepest_saved;
}

std::string OpenFolder::path_of(const std::string& name) const {
    return name.empty() ? path_ : sys::join(path_, name);
}

std::set<std::string> OpenFolder::names_to_compare(bool with_one_that_shows_lower) const {
    std::set<std::string> names;
    const auto add = [&](const sys::Fd& folder) {
        if (!folder) return;
        for (auto& name : sys::list_folder(folder.get())) names.insert(names.end(), std::move(name));
    };
    add(shows_lower_ && with_one_that_shows_lower ? upper_ : fd_);
    if (!shows_lower_ && with_one_that_shows_lower) add(lower_);
    return names;
}

bool OpenFolder::is_passed_over(const std::string& name, const std::optional<FileStatus>& status) const {
    return (status && status->is_mount) || context_.passed_over.contains(path_of(name));
}

}  // namespace agentbox::cell
