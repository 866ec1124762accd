#include "features/overlay/common_versions.hpp"

#include <algorithm>

namespace agentbox::overlay {

Fingerprint Fingerprint::of(const std::optional<Change::Version>& version) {
    if (!version) return {.kind = NameKind::absent};
    return version->data ? of(*version, *version->data) : Fingerprint{};
}

Fingerprint Fingerprint::of(const Change::Version& version, std::string_view bytes) {
    return {NameKind::file, version.is_link, version.mode, bytes.size(),
            std::hash<std::string_view>{}(bytes)};
}

bool Fingerprint::is_on_host(const HostFile& host) const {
    if (kind != NameKind::file || !host.status || !host.is_file_or_link() ||
        static_cast<std::size_t>(host.status->st_size) != size)
        return false;
    const auto found = of(host.version(size));
    return found.kind == kind && found.hash == hash && found.is_link == is_link &&
           ((found.mode ^ mode) & S_IXUSR) == 0;
}

CommonVersions::Entry CommonVersions::entry_for(const std::string& path) const {
    const std::lock_guard lock{mutex_};
    const auto found = entries_.find(path);
    return found == entries_.end() ? Entry{} : found->second;
}

std::optional<Fingerprint> CommonVersions::find(const std::string& path) const {
    return entry_for(path).common;
}

void CommonVersions::set(const std::string& path, const Fingerprint& version) {
    const std::lock_guard lock{mutex_};
    Entry& entry = entries_[path];
    entry.common = version;
    entry.offered.clear();
}

void CommonVersions::forget(const std::string& path) {
    const std::lock_guard lock{mutex_};
    entries_.erase(path);
}

std::vector<std::string> CommonVersions::existing_paths() const {
    std::vector<std::string> paths;
    const std::lock_guard lock{mutex_};
    for (const auto& [path, entry] : entries_) {
        const auto kind = entry.common.value_or(Fingerprint{}).kind;
        if (kind == NameKind::file || kind == NameKind::folder) paths.push_back(path);
    }
    return paths;
}

void CommonVersions::offer(const std::string& path, const Fingerprint& version) {
    const std::lock_guard lock{mutex_};
    entries_[path].offered.insert(version);
}

bool CommonVersions::has_offered(const std::string& path, const HostFile& host) const {
    return std::ranges::any_of(entry_for(path).offered,
                               [&](const Fingerprint& version) { return version.is_on_host(host); });
}

std::optional<std::int64_t> CommonVersions::applied_time(const std::string& path) const {
    return entry_for(path).applied_time;
}

void CommonVersions::set_applied_time(const std::string& path, std::int64_t time) {
    const std::lock_guard lock{mutex_};
    entries_[path].applied_time = time;
}

std::map<std::string, std::string> CommonVersions::git_values(const std::string& git_folder) const {
    const std::lock_guard lock{mutex_};
    const auto found = git_folders_.find(git_folder);
    if (found == git_folders_.end()) return {};
    return found->second.common;
}

void CommonVersions::set_git_value(const std::string& git_folder, const std::string& key,
                                   const std::string& value) {
    const std::lock_guard lock{mutex_};
    auto& [common, offered] = git_folders_[git_folder];
    common[key] = value;
    offered.erase(key);
}

void CommonVersions::offer_git_value(const std::string& git_folder, const std::string& key,
                                     const std::string& value) {
    const std::lock_guard lock{mutex_};
    git_folders_[git_folder].offered[key].insert(value);
}

bool CommonVersions::has_offered_git_value(const std::string& git_folder, const std::string& key,
                                           const std::string& value) const {
    const std::lock_guard lock{mutex_};
    const auto folder = git_folders_.find(git_folder);
    if (folder == git_folders_.end()) return false;
    const auto values = folder->second.offered.find(key);
    return values != folder->second.offered.end() && values->second.contains(value);
}

std::shared_ptr<CommonVersions> CommonVersions::copy() const {
    auto other = std::make_shared<CommonVersions>();
    const std::lock_guard lock{mutex_};
    other->entries_ = entries_;
    other->git_folders_ = git_folders_;
    return other;
}

}  // namespace agentbox::overlay
