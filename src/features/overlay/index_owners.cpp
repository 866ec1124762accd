#include "features/overlay/index_owners.hpp"

#include "base/sys/file.hpp"
#include "base/sys/file_times.hpp"
#include "base/sys/path.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

std::string owner_field(std::uint32_t user, std::uint32_t group) {
    std::string bytes;
    for (const auto id : {user, group}) {
        for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(id >> shift);
    }
    return bytes;
}

/// Returns nothing if there is no entry to change.
std::optional<std::string> with_owner_replaced(std::string_view bytes, const std::string& from,
                                               const std::string& to) {
    constexpr std::size_t owner_at = GitIndex::mode_at + 4;
    auto index = GitIndex::parse(bytes);
    if (!index) return std::nullopt;
    bool has_changed = false;
    for (auto& entry : index->entries) {
        if (entry.status_and_hash.compare(owner_at, from.size(), from) != 0) continue;
        entry.status_and_hash.replace(owner_at, to.size(), to);
        has_changed = true;
    }
    return has_changed ? std::optional{index->to_bytes()} : std::nullopt;
}

}  // namespace

IndexOwners::IndexOwners(int top, const GitOrigins& repositories, const protocol::HidePatterns& hiding,
                         const protocol::Account& owner, Files marked, std::uint64_t most_bytes)
    : marked_{std::move(marked)} {
    const auto folder = sys::status_of(top);
    const auto on_host = owner_field(folder.st_uid, folder.st_gid);
    const auto in_cell = owner_field(owner.id, owner.group);
    if (on_host == in_cell) return;
    for (const auto& [path, entry] : marked_) {
        most_bytes -= std::min<std::uint64_t>(most_bytes, entry.bytes.size());
        if (auto bytes = with_owner_replaced(entry.bytes, on_host, in_cell))
            given_[path] = {entry.node, std::move(*bytes)};
    }
    for (const auto& [git_folder, state] : repositories) {
        const auto path = git_folder + "/index";
        if (marked_.contains(path) || hiding.covers(path) || !is_writable_in_a_cell(top, git_folder))
            continue;
        const HostFile file{top, path};
        if (!file.status || !S_ISREG(file.status->st_mode) || file.version(most_bytes).data != state.index)
            continue;
        auto bytes = with_owner_replaced(state.index, on_host, in_cell);
        if (!bytes || bytes->size() > most_bytes) continue;
        most_bytes -= bytes->size();
        // Git reads each file that is no older than the index, so the index keeps its time.
        given_[path] = {{.mode = static_cast<std::uint16_t>(file.status->st_mode & 0777U),
                         .modified = sys::nanoseconds_of(file.status->st_mtim)},
                        std::move(*bytes)};
    }
}

void IndexOwners::take_out(Tree& upper) const {
    for (const auto& [path, given] : given_) {
        const CellView cell{-1, upper};
        const auto* written = cell.written(path);
        if (written == nullptr || written->view() != given.bytes.view() ||
            !cell.shows_the_hosts(sys::parent_of(path)))
            continue;
        if (const auto marked = marked_.find(path); marked != marked_.end()) {
            upper.entries.at(path).bytes = marked->second.bytes;
        } else {
            upper.entries.erase(path);
        }
    }
}

}  // namespace agentbox::overlay
