#include "engine/saved_overlay.hpp"

#include <numeric>
#include <set>

#include "audit/crypto.hpp"

namespace agentbox::engine {
namespace {

/// A file that was too large to read goes by its stamp.
std::string host_version_of(const Change& change) {
    if (!change.before) return "none";
    return change.before->data ? audit::sha256(*change.before->data) : change.stamp;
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

std::string record_as_tar_member(const Changes& changes) {
    protocol::OverlayRecord record{changes.folder, changes.folders_deleted};
    for (const auto& change : changes.files) {
        if (change.conflict) continue;
        if (!change.after) record.deleted.push_back(change.path);
        record.host_versions[change.path] = host_version_of(change);
    }
    return tar_member(protocol::OverlayRecord::member_name, record.to_bytes());
}

void mark_what_the_host_changed_since(const protocol::OverlayRecord& record, std::string_view restored,
                                      const Changes& changes, changes::Baseline& baseline) {
    // Another folder may be the same project, moved, or may never have had the archive's files.
    const bool is_same_folder = record.folder == changes.folder;
    const auto paths = sys::split(restored, {"\0", 1});
    const std::set<std::string_view> is_restored{paths.begin(), paths.end()};
    for (const auto& change : changes.files) {
        if (!is_restored.contains(change.path) || (!is_same_folder && !change.before)) continue;
        const auto then = record.host_versions.find(change.path);
        if (then == record.host_versions.end() || then->second != host_version_of(change))
            baseline.mark_as_conflict(change);
    }
}

}  // namespace agentbox::engine
