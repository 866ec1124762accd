#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <agentbox/changes.hpp>

#include "features/overlay/host_file.hpp"
#include "features/overlay/original_names.hpp"

namespace agentbox::overlay {

/// Identifies a version of a path without storing its bytes. The default is an unknown version.
struct Fingerprint {
    NameKind kind = NameKind::unknown;
    bool is_link = false;
    std::uint32_t mode = 0;
    std::size_t size = 0;
    std::size_t hash = 0;

    /// No version means that the path is absent.
    static Fingerprint of(const std::optional<Change::Version>& version);
    static Fingerprint of(const Change::Version& version, std::string_view bytes);
    static Fingerprint of_folder(std::uint32_t mode) { return {.kind = NameKind::folder, .mode = mode}; }

    /// Whether the host has this version of a file or link. Of the permissions, only the executable bit is
    /// compared, since applying may narrow the others.
    [[nodiscard]] bool is_on_host(const HostFile& host) const;

    auto operator<=>(const Fingerprint&) const = default;
};

/// The merge base of some paths: the last version that a session and the host both had, as after an apply. A
/// side has changed such a path only if it differs from that version. Any thread may use this.
class CommonVersions {
public:
    [[nodiscard]] std::optional<Fingerprint> find(const std::string& path) const;
    void set(const std::string& path, const Fingerprint& version);
    void forget(const std::string& path);

    /// The paths whose common version is a file or a folder.
    [[nodiscard]] std::vector<std::string> existing_paths() const;

    /// Records a version that was returned to the caller. It may be applied from a copy of the changes, which
    /// cannot report that. So the version counts as common if the host turns out to have it.
    void offer(const std::string& path, const Fingerprint& version);
    [[nodiscard]] bool has_offered(const std::string& path, const HostFile& host) const;

    /// The file's time in the cell when it was last applied.
    [[nodiscard]] std::optional<std::int64_t> applied_time(const std::string& path) const;
    void set_applied_time(const std::string& path, std::int64_t time);

    // The same for git's refs and the entries of its index, by the keys and values of GitEdit.
    [[nodiscard]] std::map<std::string, std::string> git_values(const std::string& git_folder) const;
    void set_git_value(const std::string& git_folder, const std::string& key, const std::string& value);
    void offer_git_value(const std::string& git_folder, const std::string& key, const std::string& value);
    [[nodiscard]] bool has_offered_git_value(const std::string& git_folder, const std::string& key,
                                             const std::string& value) const;

    [[nodiscard]] std::shared_ptr<CommonVersions> copy() const;

private:
    struct Entry {
        std::optional<Fingerprint> common{};
        std::set<Fingerprint> offered{};
        std::optional<std::int64_t> applied_time{};
    };

    struct GitValues {
        std::map<std::string, std::string> common;
        std::map<std::string, std::set<std::string>> offered;
    };

    [[nodiscard]] Entry entry_for(const std::string& path) const;

    mutable std::mutex mutex_;
    std::map<std::string, Entry> entries_;
    std::map<std::string, GitValues> git_folders_;
};

}  // namespace agentbox::overlay
