#include "features/overlay/git_state.hpp"

#include <algorithm>

#include <agentbox/job.hpp>

#include "base/protocol/git_messages.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/git_paths.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::size_t index_mode_size = 4;

void read_loose_refs(int git_folder, const std::string& folder, std::size_t depth, GitValues& refs) {
    const sys::Fd opened = sys::try_open_beneath(git_folder, folder, O_RDONLY | O_DIRECTORY, false);
    if (!opened || depth > bounds::depth) return;
    for (const auto& name : sys::list_folder(opened.get())) {
        const auto path = sys::join(folder, name);
        if (const auto text = read_git_file(opened.get(), name); text.empty()) {
            read_loose_refs(git_folder, path, depth + 1, refs);
        } else if (is_ref_name(path)) {
            refs.emplace(path, sys::trim(text));
        }
    }
}

GitValues parse_packed_refs(std::string_view text) {
    GitValues refs;
    while (!text.empty()) {
        const auto line = text.substr(0, text.find('\n'));
        text.remove_prefix(std::min(line.size() + 1, text.size()));
        const auto space = line.find(' ');
        if (const auto name = line.substr(space + 1); name != "HEAD" && is_ref_name(name))
            refs.emplace(name, line.substr(0, space));
    }
    return refs;
}

/// Once the host has packed a loose ref, the cell can move or delete it without leaving a trace at its path.
/// But the cell's packed refs may also be an older copy, which says nothing about the ref.
void drop_loose_refs_that_were_packed(const CellView& cell, const std::string& git_folder,
                                      const GitState& origin, GitState& seen) {
    if (cell.written(git_folder + "/packed-refs") == nullptr) return;
    const auto packed_before = parse_packed_refs(origin.packed_refs);
    const auto packed_now = parse_packed_refs(seen.packed_refs);
    std::erase_if(seen.loose_refs, [&](const auto& ref) {
        const auto path = sys::join(git_folder, ref.first);
        if (!cell.shows_the_hosts(path) || HostFile{cell.top(), path}.is_file_or_link()) return false;
        if (const auto value = value_at(packed_now, ref.first); !value.empty())
            return value != value_at(packed_before, ref.first);
        const auto log = git_folder + "/logs/" + ref.first;
        return !cell.shows_the_hosts(log) && cell.written(log) == nullptr;
    });
}

}  // namespace

std::string value_at(const GitValues& values, const std::string& key) {
    const auto found = values.find(key);
    return found == values.end() ? "" : found->second;
}

std::string branch_in(const std::string& head) {
    return head.starts_with(symbolic_ref) ? head.substr(symbolic_ref.size()) : "HEAD";
}

std::string read_git_file(int top, const std::string& path) {
    const sys::Fd file = sys::try_open_beneath(top, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, false);
    if (!file) return {};
    const auto status = sys::status_of(file.get());
    const bool is_readable =
        S_ISREG(status.st_mode) && std::cmp_less_equal(status.st_size, largest_git_index);
    return is_readable ? sys::read_all(file.get(), largest_git_index) : "";
}

GitState GitState::read(int top, const std::string& git_folder) {
    GitState state;
    const sys::Fd folder = sys::try_open_beneath(top, git_folder, O_PATH | O_DIRECTORY, false);
    if (!folder) return state;
    if (const auto head = read_git_file(folder.get(), "HEAD"); !head.empty())
        state.loose_refs.emplace("HEAD", sys::trim(head));
    read_loose_refs(folder.get(), "refs", 1, state.loose_refs);
    // After the loose refs, since git packs a ref before it removes the loose one.
    state.packed_refs = read_git_file(folder.get(), "packed-refs");
    state.stashes = read_git_file(folder.get(), stash_list);
    state.index = read_git_file(folder.get(), "index");
    return state;
}

GitState GitState::seen_by(const CellView& cell, const std::string& git_folder) const {
    const auto file = [&](const std::string& name, const std::string& hosts) {
        const auto path = sys::join(git_folder, name);
        if (const auto* written = cell.written(path)) return std::string{written->view()};
        return cell.shows_the_hosts(path) ? hosts : "";
    };
    GitState seen{{}, file("packed-refs", packed_refs), file(stash_list, stashes), file("index", index)};
    auto names = loose_refs;
    names.try_emplace("HEAD");
    for (const auto& [path, entry] : inside(cell.upper().entries, sys::join(git_folder, "refs")))
        names.try_emplace(path.substr(git_folder.size() + 1));
    for (const auto& [name, value] : names) {
        if (const auto text = file(name, value); !text.empty() && is_ref_name(name))
            seen.loose_refs.emplace(name, sys::trim(text));
    }
    drop_loose_refs_that_were_packed(cell, git_folder, *this, seen);
    return seen;
}

GitValues GitState::refs() const {
    GitValues refs = loose_refs;
    refs.merge(parse_packed_refs(packed_refs));
    if (!stashes.empty()) refs.emplace(stash_list, stashes);
    return refs;
}

std::optional<GitIndex> parse_index(std::string_view bytes, const CellView& view,
                                    const std::string& git_folder) {
    if (bytes.empty()) return GitIndex{};
    return GitIndex::parse(bytes, [&](const std::string& name) {
        const auto* written = view.written(sys::join(git_folder, name));
        return written != nullptr ? std::string{written->view()}
                                  : read_git_file(view.top(), sys::join(git_folder, name));
    });
}

/// The other flags are left out, since they tell git not to look at a file.
GitValues values_of(const GitIndex& index) {
    GitValues values;
    for (const auto& entry : index.entries) {
        std::string& value = values.try_emplace(values.end(), std::string{index_key} + entry.name)->second;
        value.append(entry.status_and_hash, GitIndex::mode_at, index_mode_size);
        value.append(entry.status_and_hash, GitIndex::status_size);
        value += static_cast<char>((entry.flags & GitIndex::stage_bits) >> 8U);
        value += static_cast<char>((entry.extended_flags & GitIndex::intent_to_add) >> 8U);
    }
    return values;
}

std::vector<GitIndex::Entry> entries_from(const std::string& key, std::string_view value,
                                          std::size_t id_size) {
    std::vector<GitIndex::Entry> entries;
    for (const auto size = index_mode_size + id_size + 2; value.size() >= size; value.remove_prefix(size)) {
        std::string status(GitIndex::status_size, '\0');
        status.replace(GitIndex::mode_at, index_mode_size, value.substr(0, index_mode_size));
        status += value.substr(index_mode_size, id_size);
        const auto flags_at = [&](std::size_t at) {
            return static_cast<std::uint16_t>(big_endian(value.substr(at, 1)) << 8U);
        };
        entries.push_back(
            {std::move(status), flags_at(size - 2), flags_at(size - 1), key.substr(index_key.size())});
    }
    return entries;
}

std::size_t id_size_in(std::string_view config) {
    const auto text = sys::replace_all(sys::lowercase(config), " ", "");
    return text.find("objectformat=sha256") == std::string::npos ? protocol::sha1_size
                                                                 : protocol::sha256_size;
}

std::string path_of_folder(int folder) {
    return sys::try_read_link(AT_FDCWD, sys::format("/proc/self/fd/{}", folder)).value_or("");
}

}  // namespace agentbox::overlay
