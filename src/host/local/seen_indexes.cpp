#include "host/local/seen_indexes.hpp"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "features/overlay/git_index.hpp"
#include "host/local/seen_versions.hpp"

namespace agentbox::host {
namespace {

using overlay::GitIndex;

constexpr std::size_t most_open_indexes = 128;

sys::Fd try_open_file(int top, const std::string& path) {
    sys::Fd file = sys::try_open_beneath(top, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return file && S_ISREG(sys::status_of(file.get()).st_mode) ? std::move(file) : sys::Fd{};
}

std::string contents_of(const sys::Fd& file) {
    const bool can_read =
        file && std::cmp_less_equal(sys::status_of(file.get()).st_size, overlay::largest_git_index) &&
        ::lseek(file.get(), 0, SEEK_SET) == 0;
    return can_read ? sys::read_all(file.get(), overlay::largest_git_index) : "";
}

bool stages_the_same(const GitIndex::Entry& one, const GitIndex::Entry& other) {
    const auto has_same = [&](std::size_t at, std::size_t size) {
        return one.status_and_hash.compare(at, size, other.status_and_hash, at, size) == 0;
    };
    return one.name == other.name && one.flags == other.flags && one.extended_flags == other.extended_flags &&
           has_same(GitIndex::mode_at, 4) && has_same(GitIndex::status_size, std::string::npos);
}

}  // namespace

bool is_git_index(const std::string& path) {
    return path.ends_with("/index") && ("/" + path).find("/.git/") != std::string::npos;
}

void SeenIndexes::note(const std::string& path, ino_t inode) {
    if (!is_git_index(path)) return;
    forget(path);
    sys::Fd file = seen_.size() < most_open_indexes ? try_open_file(top_, path) : sys::Fd{};
    if (!file) return;
    const auto status = sys::status_of(file.get());
    if (status.st_ino == inode) seen_[path] = {std::move(file), status};
}

bool SeenIndexes::is_only_refreshed(const std::string& path, const struct stat& present) const try {
    const auto seen = seen_.find(path);
    if (seen == seen_.end()) return false;
    const auto parse = [&](const sys::Fd& file, const struct stat& status) -> std::optional<GitIndex> {
        const auto bytes = contents_of(file);
        if (bytes.empty() ||
            !HostVersion::of(sys::status_of(file.get())).has_contents_of(HostVersion::of(status)))
            return std::nullopt;
        return GitIndex::parse(bytes, [&](const std::string& name) {
            return contents_of(try_open_file(top_, sys::join(sys::parent_of(path), name)));
        });
    };
    const auto now = parse(try_open_file(top_, path), present);
    const auto before = now ? parse(seen->second.file, seen->second.status) : std::nullopt;
    return now && before && std::ranges::equal(before->entries, now->entries, stages_the_same);
} catch (const std::system_error&) {
    return false;
}

}  // namespace agentbox::host
