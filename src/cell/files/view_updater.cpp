#include "cell/files/view_updater.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include <agentbox/job.hpp>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

using Kind = protocol::Node::Kind;

trees::Entry entry_for(const protocol::HostEdit& edit, trees::Entry::Kind kind, std::string target = {}) {
    return {.path = edit.name,
            .kind = kind,
            .mode = edit.node.mode,
            .modified = edit.node.modified.value_or(0),
            .size = edit.size,
            .target = std::move(target)};
}

/// Whether the overlay still holds on to a folder that the host has removed. It does while a process is in
/// there, and nothing can be done about it until that has left.
bool is_removed_below(int view, const std::string& path) {
    const sys::Fd folder = sys::try_open_beneath(view, path, O_RDONLY | O_DIRECTORY, false);
    std::array<char, 512> names{};  // readdir would hide this error.
    return folder && ::syscall(SYS_getdents64, folder.get(), names.data(), names.size()) < 0 &&
           errno == ENOENT;
}

}  // namespace

bool ViewUpdater::is_in_removed_folder() const {
    for (auto folder = sys::parent_of(edit_.name); folder != "."; folder = sys::parent_of(folder)) {
        if (is_removed_below(view_, folder)) return true;
    }
    return false;
}

std::optional<struct stat> ViewUpdater::status_in_view(const std::string& path) const {
    const sys::Fd entry = sys::try_open_beneath(view_, path, O_PATH | O_NOFOLLOW, false);
    return entry ? std::optional{sys::status_of(entry.get())} : std::nullopt;
}

bool ViewUpdater::is_shown_already() const {
    const auto status = status_in_view(edit_.name);
    const auto& [kind, mode, modified, is_copy_of_host] = edit_.node;
    if (!status) return kind == Kind::gone;
    if (kind == Kind::folder) return S_ISDIR(status->st_mode);
    return kind == UpperVersion::of(*status).kind && std::cmp_equal(status->st_size, edit_.size) &&
           (status->st_mode & 0777U) == mode && sys::nanoseconds_of(status->st_mtim) == modified;
}

bool ViewUpdater::is_busy(const std::string& path) {
    return changes_.has_change_at(path) || writers_.is_being_written(sys::join(at_, path));
}

std::vector<std::string> ViewUpdater::parents_not_copied_up(const std::string& path) const {
    std::vector<std::string> parents;
    for (auto folder = sys::parent_of(path); folder != "." && !changes_.version_at(folder);
         folder = sys::parent_of(folder))
        parents.push_back(folder);
    return parents;
}

void ViewUpdater::note_parents(const std::vector<std::string>& parents) {
    for (const auto& folder : parents) {
        if (changes_.version_at(folder)) changes_.note_as_on_host(folder);
    }
}

std::optional<ViewUpdater::Answer> ViewUpdater::begin(protocol::HostEdit edit) {
    edit_ = std::move(edit);
    small_contents_.clear();
    awaited_ = edit_.has_contents ? edit_.size : 0;
    try {
        answer_ = prepare();
    } catch (const std::system_error&) {
        answer_ = Answer::failed;
    }
    return add({});
}

std::optional<ViewUpdater::Answer> ViewUpdater::prepare() {
    if (is_for_git_config()) return std::nullopt;
    if (edit_.is_hidden && changes_.version_at(edit_.name)) return Answer::seen;
    // Otherwise the cell's change could be taken for one to the host's new version.
    if (changes_.has_change_at(edit_.name)) return Answer::busy;
    if (is_removed_below(view_, edit_.name)) return Answer::busy;
    if (is_shown_already()) return Answer::seen;
    const auto old = status_in_view(edit_.name);
    if (!old && errno == EXDEV) return Answer::failed;  // A mount covers it.
    if (edit_.node.kind == Kind::gone) return remove_tree(edit_.name);
    const auto parent = status_in_view(sys::parent_of(edit_.name));
    if (!edit_.has_contents || !parent || !S_ISDIR(parent->st_mode)) return Answer::failed;
    if (is_busy(edit_.name)) return Answer::busy;
    if (old && S_ISDIR(old->st_mode)) {
        if (const Answer removal = remove_tree(edit_.name); removal != Answer::seen) return removal;
    }
    if (edit_.node.kind != Kind::file) return std::nullopt;
    const auto parents = parents_not_copied_up(edit_.name);
    unpacker_.add(entry_for(edit_, trees::Entry::Kind::file));
    note_parents(parents);
    return std::nullopt;
}

std::optional<ViewUpdater::Answer> ViewUpdater::add(std::string_view bytes) {
    awaited_ -= std::min<std::uint64_t>(awaited_, bytes.size());
    try {
        if (!answer_ && (edit_.node.kind == Kind::link || is_for_git_config())) small_contents_ += bytes;
        if (!answer_) unpacker_.add_bytes(bytes);
        if (!answer_ && awaited_ == 0) answer_ = complete();
    } catch (const std::system_error&) {
        answer_ = Answer::failed;
    }
    if (awaited_ > 0) return std::nullopt;
    unpacker_.discard_file();
    unpacker_.finish();
    if (answer_ == Answer::failed && is_in_removed_folder()) answer_ = Answer::busy;
    if (answer_ == Answer::seen) {
        UnreadEdits& unread = changes_.unread_edits();
        edit_.node.kind == Kind::file ? unread.add(view_, edit_.name) : unread.forget(edit_.name);
    }
    return answer_;
}

bool ViewUpdater::is_for_git_config() const {
    return git_config_ >= 0 && edit_.name == ".git/config" && edit_.node.kind == Kind::file &&
           edit_.has_contents;
}

/// It is mounted, and so can be changed only in place.
ViewUpdater::Answer ViewUpdater::update_git_config() const {
    const auto size = static_cast<off_t>(small_contents_.size());
    const bool is_written =
        ::pwrite(git_config_, small_contents_.data(), small_contents_.size(), 0) == size &&
        ::ftruncate(git_config_, size) == 0;
    return is_written ? Answer::seen : Answer::failed;
}

ViewUpdater::Answer ViewUpdater::complete() {
    if (is_for_git_config()) return update_git_config();
    // Programs have run while the contents came.
    if (edit_.size > protocol::chunk_size) writers_ = FileWriters{cell_.handles.proc.get()};
    const auto old = status_in_view(edit_.name);
    if (is_busy(edit_.name)) return Answer::busy;
    const auto parents = parents_not_copied_up(edit_.name);
    const bool is_file = edit_.node.kind == Kind::file;
    if (is_file && !unpacker_.try_end_file_over(old)) return Answer::busy;
    if (edit_.node.kind == Kind::folder) unpacker_.add(entry_for(edit_, trees::Entry::Kind::folder));
    if (edit_.node.kind == Kind::link)
        unpacker_.add(entry_for(edit_, trees::Entry::Kind::link, small_contents_));
    unpacker_.finish();
    if (const auto& users = cell_.plan.users; users && !users->is_pretended) {
        const sys::Fd made = sys::try_open_beneath(view_, edit_.name, O_PATH | O_NOFOLLOW, false);
        static_cast<void>(::fchownat(made.get(), "", users->usual.id, users->usual.group, AT_EMPTY_PATH) ==
                          0);
    }
    note_parents(parents);
    changes_.note_as_on_host(edit_.name);
    const auto noted = status_in_view(edit_.name);
    if (!is_file ||
        (noted && std::cmp_equal(noted->st_size, edit_.size) &&
         sys::nanoseconds_of(noted->st_mtim) == std::max<std::int64_t>(edit_.node.modified.value_or(0), 0)))
        return Answer::seen;
    changes_.note_as_changed(edit_.name);
    return Answer::busy;
}

bool ViewUpdater::try_unlink(const std::string& path, bool is_folder) {
    const auto parents = parents_not_copied_up(path);
    const sys::Fd parent = sys::try_open_beneath(view_, sys::parent_of(path), O_PATH | O_DIRECTORY, false);
    const bool is_gone =
        ::unlinkat(parent.get(), sys::name_of(path).c_str(), is_folder ? AT_REMOVEDIR : 0) == 0;
    note_parents(parents);
    if (is_gone) changes_.note_as_on_host(path);
    return is_gone;
}

/// What the cell has changed in there stays.
ViewUpdater::Answer ViewUpdater::remove_tree(const std::string& path) {
    const auto status = status_in_view(path);
    if (!status) return Answer::seen;
    if (is_busy(path)) return Answer::busy;
    if (std::cmp_greater(std::ranges::count(path, '/'), bounds::depth)) return Answer::failed;
    Answer answer = Answer::seen;
    if (const sys::Fd folder = sys::try_open_beneath(view_, path, O_PATH | O_DIRECTORY, false)) {
        for (const auto& name : try_list_folder(folder.get(), "."))
            answer = std::max(answer, remove_tree(sys::join(path, name)));
    }
    if (answer != Answer::seen) return answer;
    return try_unlink(path, S_ISDIR(status->st_mode)) ? Answer::seen : Answer::failed;
}

void ViewUpdater::remove_if_back(const std::string& path) {
    const auto status = status_in_view(path);
    if (status && !changes_.version_at(path)) try_unlink(path, S_ISDIR(status->st_mode));
}

}  // namespace agentbox::cell
