#include "host/local/pending_removals.hpp"

#include <unistd.h>

#include <chrono>
#include <iterator>
#include <utility>

#include <boost/container_hash/hash.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "features/overlay/unsafe_files.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t most_kept = 100'000;  // Beyond that, every file may have been moved.
constexpr const char* changed_from_outside =
    "it was changed from outside while the cell ran, so it was not removed";

sys::Fd try_open_folder_around(int top, const std::string& path) {
    return sys::try_open_beneath(top, sys::parent_of(path), O_PATH | O_DIRECTORY, false);
}

}  // namespace

PendingRemovals::PendingRemovals(int top, const protocol::HidePatterns& hiding, Callbacks callbacks)
    : top_{top},
      hiding_{&hiding},
      callbacks_{std::move(callbacks)},
      began_{std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count()} {}

std::size_t PendingRemovals::hash_of(std::uint64_t size, std::int64_t modified) {
    return boost::hash_value(std::pair{size, modified});
}

void PendingRemovals::keep(std::size_t hash) {
    if (kept_.size() < most_kept) kept_.insert(hash);
}

void PendingRemovals::add(const std::string& path, std::int64_t earliest) {
    plan(path, earliest, true);
}

void PendingRemovals::plan(const std::string& path, std::int64_t earliest, bool is_named_by_cell) {
    const sys::Fd parent = try_open_folder_around(top_, path);
    const auto name = sys::name_of(path);
    const auto status = parent ? sys::try_status(name, parent.get()) : std::nullopt;
    if (!status || hiding_->covers(path) || planned_.contains(path)) return;
    const bool is_folder = S_ISDIR(status->st_mode);
    if (!is_folder && overlay::would_git_obey(top_, path, false))
        return callbacks_.on_kept(path, overlay::obeyed_by_git);

    // To the cell, a folder may have looked empty although others had put files in it at any time.
    const auto time_from_cell = callbacks_.time_from_cell(path);
    const bool was_seen = is_named_by_cell || time_from_cell;
    const bool is_recent = sys::nanoseconds_of(status->st_ctim) > (was_seen ? earliest : began_);
    const bool is_own_change =
        time_from_cell == sys::nanoseconds_of(status->st_mtim) || unlinked_.contains(status->st_ino);
    bool is_from_outside = is_recent && !is_own_change && !(is_folder && was_seen);
    if (callbacks_.has_cell_seen && (is_from_outside || !is_folder))
        is_from_outside = !callbacks_.has_cell_seen(path, *status);
    if (is_from_outside) return callbacks_.on_kept(path, changed_from_outside);

    if (time_from_cell && !is_folder) from_cell_.insert(path);
    planned_[path] = hash_of(status->st_size, sys::nanoseconds_of(status->st_mtim));
    if (!is_folder) return;
    const sys::Fd folder{sys::check(
        sys::try_open_beneath(parent.get(), name, O_RDONLY | O_DIRECTORY, false).release(), "open {}", path)};
    for (const auto& inner : sys::list_folder(folder.get())) plan(sys::join(path, inner), earliest, false);
}

void PendingRemovals::carry_out(const std::string& path) {
    carry_out(planned_.lower_bound(path + '/'), planned_.lower_bound(path + static_cast<char>('/' + 1)));
    carry_out(planned_.lower_bound(path), planned_.upper_bound(path));
}

void PendingRemovals::make_room() {
    for (const auto& path : std::exchange(from_cell_, {}))
        carry_out(planned_.lower_bound(path), planned_.upper_bound(path));
}

void PendingRemovals::end_round() {
    carry_out(planned_.begin(), planned_.end());
    from_cell_.clear();
    kept_.clear();
}

/// In reverse, what is in a folder comes before it.
void PendingRemovals::carry_out(Planned::iterator first, Planned::iterator last) {
    for (auto each = std::reverse_iterator{last}; each != std::reverse_iterator{first}; ++each)
        remove(each->first, each->second);
    planned_.erase(first, last);
}

/// A folder that is not empty stays, with no report of its own.
void PendingRemovals::remove(const std::string& path, std::size_t hash) {
    const sys::Fd parent = try_open_folder_around(top_, path);
    const auto name = sys::name_of(path);
    const auto status = parent ? sys::try_status(name, parent.get()) : std::nullopt;
    if (!status) return;
    const bool is_folder = S_ISDIR(status->st_mode);
    if (!is_folder && hash != hash_of(status->st_size, sys::nanoseconds_of(status->st_mtim)))
        return callbacks_.on_kept(path, changed_from_outside);
    const bool may_have_moved =
        kept_.size() == most_kept || kept_.contains(hash) || kept_.contains(std::hash<std::string>{}(name));
    if (!is_folder && may_have_moved) return callbacks_.on_kept(path, overlay::may_have_moved);

    // A cache such as Go's has read-only folders.
    const auto around = sys::try_status(".", parent.get());
    const bool is_read_only = around && (around->st_mode & S_IWUSR) == 0 && sys::parent_of(path) != ".";
    if (is_read_only) ::fchmodat(parent.get(), ".", (around->st_mode & 07777U) | S_IWUSR, 0);
    if (::unlinkat(parent.get(), name.c_str(), is_folder ? AT_REMOVEDIR : 0) == 0)
        callbacks_.on_removed(path);
    else if (!is_folder)
        callbacks_.on_kept(path, "the host could not remove it: " + sys::error_text(errno));
    if (is_read_only) ::fchmodat(parent.get(), ".", around->st_mode & 07777U, 0);
    if (!is_folder && status->st_nlink > 1) unlinked_.insert(status->st_ino);
}

}  // namespace agentbox::host
