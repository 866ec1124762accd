#include "host/session/saved_overlay.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <agentbox/job.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/outside_diff.hpp"

namespace agentbox::host {
namespace {

constexpr const char* no_file = "none";

bool is_new_folder_for(const protocol::OverlayRecord& saved, const overlay::Baseline& baseline) {
    return !baseline.descends_from(saved.session) && sys::list_folder(baseline.folder()).empty();
}

bool has_folder_that_the_host_removed(const std::string& path, const std::set<std::string>& folders_added,
                                      const protocol::OverlayRecord& saved) {
    for (auto folder = sys::parent_of(path); folder != "."; folder = sys::parent_of(folder)) {
        if (folders_added.contains(folder) && !saved.own_folders.contains(folder)) return true;
    }
    return false;
}

/// Identifies the host's version of a file by its hash, or by its stamp if it was too large to read.
std::string host_version_of(const Change& change) {
    if (!change.before) return no_file;
    return change.before->data ? crypto::sha256(*change.before->data) : change.stamp;
}

/// An archive holds all of the cell's files, whether or not they are in the diff.
std::vector<const Changes*> parts_of(const Changes& changes) {
    if (!changes.outside_diff) return {&changes};
    return {&changes, &changes.outside_diff->ignored, &changes.outside_diff->git_files};
}

void add_to_record(const Changes& changes, const overlay::Baseline& baseline,
                   protocol::OverlayRecord& record) {
    record.deleted.insert(changes.folders_deleted.begin(), changes.folders_deleted.end());
    for (const auto& change : changes.files) {
        if (!change.after) record.deleted.insert(change.path);
        const bool was_added_by_both =
            change.before && baseline.shared_kind(change.path) == overlay::NameKind::absent;
        const char* in_conflict = was_added_by_both ? no_file : "conflict";
        record.host_versions[change.path] = change.conflict ? in_conflict : host_version_of(change);
    }
    for (const auto& [path, mode] : changes.folder_modes) record.own_folders.insert(path);
}

std::optional<overlay::GitValues> git_bases_in(const protocol::OverlayRecord& record) {
    auto bases = record.git_bases;
    if (!bases) return bases;
    for (auto& [key, value] : *bases) value = sys::from_hex(value).value_or(value);
    return bases;
}

/// In the ustar format of pax(1).
std::string tar_member(std::string_view name, std::string bytes) {
    constexpr std::size_t block = 512;
    constexpr std::size_t checksum_at = 148;
    std::string header(block, '\0');
    const auto put = [&](std::size_t at, std::string_view text) { header.replace(at, text.size(), text); };
    put(0, name);
    put(100, "0000600");
    for (const std::size_t at : {108, 116, 136}) put(at, "0000000");  // The owner, group and time.
    put(124, sys::format("{:011o}", bytes.size()));
    put(156, "0");  // A regular file.
    put(257, "ustar");
    put(263, "00");
    put(checksum_at, "        ");
    put(checksum_at, sys::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)) + '\0');
    bytes.append((block - (bytes.size() % block)) % block, '\0');
    return header + bytes;
}

}  // namespace

protocol::OverlayRecord record_of(const Changes& changes, const overlay::Baseline& baseline) {
    protocol::OverlayRecord record{changes.folder, baseline.id()};
    for (const Changes* part : parts_of(changes)) {
        add_to_record(*part, baseline, record);
        // The work also names git's files that came back but are not to be applied.
        for (const auto& [path, reason] : part->omitted) {
            if (part != &changes || !overlay::is_in_git(path)) record.own_trees.insert(path);
        }
    }
    auto& bases = record.git_bases.emplace();
    if (!changes.outside_diff) return record;
    for (const auto& [key, value] : changes.outside_diff->git_bases) bases.emplace(key, sys::to_hex(value));
    return record;
}

bool have_same_names(const protocol::OverlayRecord& one, const protocol::OverlayRecord& other) {
    const auto name = &decltype(one.host_versions)::value_type::first;
    return one.deleted == other.deleted && one.own_folders == other.own_folders &&
           one.own_trees == other.own_trees &&
           std::ranges::equal(one.host_versions, other.host_versions, {}, name, name);
}

bool missed_only_the_hosts_files(const Result& tar, const protocol::OverlayRecord& record) {
    const auto is_the_hosts = [&](std::string_view name) {
        const std::string path{name};
        const auto inner = record.host_versions.lower_bound(path + '/');
        return !record.is_in_own_tree(path) && !record.host_versions.contains(path) &&
               (inner == record.host_versions.end() || !sys::is_within(inner->first, path));
    };
    const auto is_harmless = [&](std::string_view line) {
        constexpr std::string_view start = "tar: ./";
        for (const std::string_view end :
             {": File removed before we read it", ": Cannot stat: Stale file handle",
              ": Cannot open: Permission denied", ": Cannot stat: Permission denied"}) {
            if (line.starts_with(start) && line.ends_with(end))
                return is_the_hosts(line.substr(start.size(), line.size() - start.size() - end.size()));
        }
        return line == "tar: Exiting with failure status due to previous errors";
    };
    return tar.outcome == Outcome::exited && !tar.err.empty() && !tar.truncated &&
           std::ranges::all_of(sys::split(tar.err, "\n"), is_harmless);
}

std::string names_that_tar_would_miss(const Changes& changes, std::string_view listed) {
    std::set<std::string> missed;
    for (const Changes* part : parts_of(changes)) {
        missed.insert(part->folders_added.begin(), part->folders_added.end());
        for (const auto& change : part->files) {
            if (change.after) missed.insert(change.path);
        }
    }
    for (auto name : sys::split(listed, "\n")) {
        if (name.ends_with('/')) name.remove_suffix(1);
        if (name.starts_with("./")) missed.erase(std::string{name.substr(2)});
    }
    std::string names;
    for (const auto& name : missed) names += "./" + name + '\0';
    return names;
}

std::string as_tar_member(const protocol::OverlayRecord& record) {
    return tar_member(protocol::OverlayRecord::member_name, record.to_bytes());
}

protocol::OverlayRecord choose_what_to_restore(protocol::OverlayRecord saved, overlay::Tree upper,
                                               const overlay::Baseline& baseline) {
    saved.restores_only_own = !is_new_folder_for(saved, baseline);
    baseline.take_out_first_files(upper);
    for (const auto& [path, entry] : upper.entries)
        (entry.node.kind == protocol::Node::Kind::folder ? saved.own_folders : saved.own_trees).insert(path);
    for (const auto& [path, reason] : upper.omitted) saved.own_trees.insert(path);
    // These may have been applied and then deleted, which can leave no trace in `upper`.
    for (const auto& path : baseline.common_versions().existing_paths()) {
        if (!upper.entries.contains(path)) saved.own_trees.insert(path);
    }
    return saved;
}

std::string members_to_pass_over(const protocol::OverlayRecord& record, std::string_view listed) {
    if (!record.restores_only_own) return {};
    auto needed = record.own_folders;
    needed.insert(record.own_trees.begin(), record.own_trees.end());
    for (const auto& [path, version] : record.host_versions) needed.insert(path);

    constexpr std::string_view start = R"("./)";
    constexpr std::string_view link = R"(" link to "./)";
    std::vector<std::string> members;
    for (auto line : sys::split(listed, "\n")) {
        const auto at = line.find(start);
        if (at == std::string_view::npos || at != line.find('"')) continue;
        line.remove_prefix(at + start.size());
        auto name = line.substr(0, line.find('"'));
        if (name.ends_with('/')) name.remove_suffix(1);
        if (name.empty()) continue;
        // A name with an escape, or with a space that tar would trim, is simply unpacked.
        const bool is_plain =
            name.size() <= bounds::name && name.find('\\') == std::string_view::npos && !name.ends_with(' ');
        const auto& path = members.emplace_back(name);
        if (!is_plain || record.is_in_own_tree(path)) needed.insert(path);
        if (const auto target = line.rfind(link); target != std::string_view::npos && needed.contains(path)) {
            line.remove_prefix(target + link.size());
            needed.emplace(line.substr(0, line.size() - 1));
        }
    }
    std::string names;
    for (const auto& path : members) {
        const auto inner = needed.lower_bound(path + '/');
        if (!needed.contains(path) && (inner == needed.end() || !sys::is_within(*inner, path)))
            names += "./" + path + '\n';
    }
    return names;
}

void note_restored_versions(const protocol::OverlayRecord& saved, std::string_view restored,
                            overlay::Tree upper, overlay::Baseline& baseline) {
    using overlay::Fingerprint;
    if (is_new_folder_for(saved, baseline)) return;
    auto& common = baseline.common_versions();
    // The baseline has seen all that the host has done since its own session saved.
    const bool is_own_archive = baseline.descends_from(saved.session);
    if (!is_own_archive) {
        for (const auto& [path, version] : saved.host_versions) common.forget(path);
    }
    const auto paths = sys::split(restored, {"\0", 1});
    const std::set<std::string_view> is_restored{paths.begin(), paths.end()};
    const Changes changes = baseline.compare_all_files(upper);
    const std::set<std::string> folders_added{changes.folders_added.begin(), changes.folders_added.end()};
    for (const auto& change : changes.files) {
        const auto then = saved.host_versions.find(change.path);
        if (then == saved.host_versions.end() && !saved.is_in_own_tree(change.path)) {
            // The file is the host's own version at the time of saving, not a change by the cell.
            if (is_restored.contains(change.path) && !(is_own_archive && common.find(change.path)))
                common.set(change.path, Fingerprint::of(change.after));
        } else if (is_own_archive) {
            continue;
        } else if (then == saved.host_versions.end()) {
            if (is_restored.contains(change.path) && (change.before || saved.own_trees.contains(".")))
                common.set(change.path, {});
        } else if (then->second == no_file) {
            if (has_folder_that_the_host_removed(change.path, folders_added, saved))
                common.set(change.path, {});
            if (change.before) common.set(change.path, Fingerprint::of(std::nullopt));
        } else if (then->second != change.stamp && then->second != host_version_of(change)) {
            common.set(change.path, {});
        } else if (change.conflict) {
            common.set(change.path, Fingerprint::of(change.before));
        }
    }
    const Changes files = saved.git_bases ? Changes{} : baseline.compare_all_files(upper);
    baseline.note_restored_git_values(std::move(upper), files, git_bases_in(saved), is_own_archive);
}

}  // namespace agentbox::host
