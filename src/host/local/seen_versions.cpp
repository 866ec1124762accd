#include "host/local/seen_versions.hpp"

#include <chrono>
#include <utility>

#include "base/sys/file.hpp"

namespace agentbox::host {

std::optional<struct stat> status_beneath(int top, const std::string& path) {
    const sys::Fd entry = sys::try_open_beneath(top, path, O_PATH | O_NOFOLLOW);
    return entry ? std::optional{sys::status_of(entry.get())} : std::nullopt;
}

HostVersion HostVersion::of(const std::optional<struct stat>& status) {
    if (!status) return {};
    if (S_ISDIR(status->st_mode)) return {.inode = status->st_ino, .mode = S_IFDIR};
    return {status->st_ino, status->st_size, sys::nanoseconds_of(status->st_mtim), status->st_mode};
}

SeenVersions::SeenVersions(int top)
    : top_{top},
      began_{std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count()} {}

void SeenVersions::note(const std::string& path, HostVersion version) {
    versions_[path] = version;
    before_shown_.erase(path);
    indexes_.note(path, version.inode);
}

void SeenVersions::note_shown(const std::string& path, HostVersion version) {
    const auto before = find(path).value_or(HostVersion{});
    note(path, version);
    before_shown_[path] = before;
}

void SeenVersions::take_back_shown(const std::string& path) {
    const auto before = before_shown_.extract(path);
    if (!before) return;
    versions_[path] = before.mapped();
    indexes_.forget(path);
}

void SeenVersions::note_if_old_index(const std::string& path) {
    if (!is_git_index(path) || find(path)) return;
    const auto status = status_beneath(top_, path);
    if (status && sys::nanoseconds_of(status->st_ctim) <= began_) indexes_.note(path, status->st_ino);
}

/// The old version stays open for the next comparison, since its entries are the same.
void SeenVersions::note_if_refreshed_index(const std::string& path, const struct stat& status) {
    const auto now = HostVersion::of(status);
    if (find(path) != now && indexes_.is_only_refreshed(path, status)) versions_[path] = now;
}

void SeenVersions::forget_within(const std::string& path) {
    indexes_.forget(path);
    before_shown_.erase(path);
    versions_.erase(path);
    versions_.erase(versions_.lower_bound(path + '/'),
                    versions_.lower_bound(path + static_cast<char>('/' + 1)));
}

void SeenVersions::note_removal(const std::string& path) {
    note(path, {});
    removed_.push_back(path);
}

void SeenVersions::forget_removals() {
    for (const auto& path : std::exchange(removed_, {})) {
        if (find(path) == HostVersion{}) versions_.erase(path);
    }
}

std::optional<HostVersion> SeenVersions::find(const std::string& path) const {
    const auto found = versions_.find(path);
    return found == versions_.end() ? std::nullopt : std::optional{found->second};
}

std::vector<std::string> SeenVersions::paths_in(const std::string& folder) const {
    const auto start = folder.empty() ? "" : folder + '/';
    std::vector<std::string> paths;
    for (auto each = versions_.lower_bound(start); each != versions_.end() && each->first.starts_with(start);
         ++each)
        paths.push_back(each->first);
    return paths;
}

bool SeenVersions::has_seen(const std::string& path, const struct stat& status) {
    note_if_refreshed_index(path, status);
    const auto now = HostVersion::of(status);
    if (const auto seen = find(path)) return seen->has_contents_of(now);
    if (sys::nanoseconds_of(status.st_ctim) <= began_) {
        if (status.st_nlink > 1) linked_[now.inode] = now;
        return true;
    }
    const auto linked = linked_.find(now.inode);
    return linked != linked_.end() && linked->second.has_contents_of(now);
}

}  // namespace agentbox::host
