#include "features/overlay/git_files.hpp"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string_view>

#include <agentbox/units.hpp>

#include "base/crypto/crypto.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

/// Git's index, as gitformat-index(5) describes it. A cell may have written the bytes.
struct GitIndex {
    /// Tells git that the file's absence from the working tree is no deletion.
    static constexpr std::uint16_t skip_worktree = 0x4000;

    struct Entry {
        std::string status_and_hash;
        std::uint16_t flags = 0;
        std::uint16_t extended_flags = 0;
        std::string name;
    };

    /// Returns nothing if the index is malformed, or keeps its entries in another file.
    static std::optional<GitIndex> parse(std::string_view bytes);

    /// Writes version 2, or 3 if an entry needs it. Throws HostError if there is no libcrypto.
    [[nodiscard]] std::string to_bytes() const;

    std::vector<Entry> entries;
    std::string extensions;
    std::size_t hash_size = 0;
};

constexpr std::size_t sha1_size = 20;
constexpr std::size_t sha256_size = 32;
constexpr std::size_t entry_status_size = 40;
constexpr std::uint16_t has_extended_flags = 0x4000;
constexpr std::size_t longest_entry_name = 4096;
constexpr std::size_t most_entry_name_bytes = std::size_t{256} * 1024 * 1024;

/// Reads from the front of the bytes, and throws std::out_of_range at their end.
struct IndexReader {
    std::string_view rest;

    std::string_view take(std::size_t size) {
        const auto taken = rest.substr(0, size);
        rest = rest.substr(size);
        return taken;
    }

    std::uint32_t take_number(std::size_t size) {
        std::uint32_t number = 0;
        for (const unsigned char byte : take(size)) number = (number << 8U) | byte;
        return number;
    }

    std::size_t take_varying_number() {
        for (std::size_t number = 0; number <= longest_entry_name; ++number) {
            const auto byte = take_number(1);
            number = (number << 7U) | (byte & 0x7FU);
            if (byte < 0x80U) return number;
        }
        throw std::out_of_range{"a number"};
    }
};

/// An entry ends with one to eight NULs, up to a multiple of eight bytes.
std::size_t padding_after(std::size_t size) {
    return 8 - (size % 8);
}

void append_number(std::string& bytes, std::size_t number, std::size_t size) {
    while (size-- > 0) bytes += static_cast<char>(number >> (8 * size));
}

GitIndex::Entry take_entry(IndexReader& reader, std::uint32_t version, const GitIndex& so_far) {
    const auto size_before = reader.rest.size();
    GitIndex::Entry entry{std::string{reader.take(entry_status_size + so_far.hash_size)}};
    entry.flags = reader.take_number(2);
    if ((entry.flags & has_extended_flags) != 0) entry.extended_flags = reader.take_number(2);
    // Version 4 stores a name as how many bytes to drop from the last name, and a suffix.
    if (version == 4) {
        const std::string_view last =
            so_far.entries.empty() ? std::string_view{} : so_far.entries.back().name;
        entry.name = IndexReader{last}.take(last.size() - reader.take_varying_number());
    }
    entry.name += reader.take(reader.rest.find('\0'));
    reader.take(version == 4 ? 1 : padding_after(size_before - reader.rest.size()));
    if (std::min<std::size_t>(entry.name.size(), 0xFFF) != (entry.flags & 0xFFFU))
        throw std::out_of_range{"a name"};
    return entry;
}

std::optional<GitIndex> parse_with_hash_size(std::string_view bytes, std::size_t hash_size) try {
    IndexReader reader{IndexReader{bytes}.take(bytes.size() - hash_size)};
    if (reader.take(4) != "DIRC") return std::nullopt;
    const auto version = reader.take_number(4);
    if (version < 2 || version > 4) return std::nullopt;
    GitIndex index{.hash_size = hash_size};
    std::size_t name_bytes = 0;
    for (auto count = reader.take_number(4); count > 0; --count) {
        index.entries.push_back(take_entry(reader, version, index));
        name_bytes += index.entries.back().name.size();
        if (name_bytes > most_entry_name_bytes) return std::nullopt;
    }
    while (!reader.rest.empty()) {
        const auto whole = reader.rest;
        const auto kind = reader.take(4);
        reader.take(reader.take_number(4));
        if (kind == "link") return std::nullopt;
        // These two extensions only speed up reading, with offsets that rewriting the entries would
        // invalidate.
        if (kind != "EOIE" && kind != "IEOT")
            index.extensions += whole.substr(0, whole.size() - reader.rest.size());
    }
    return index;
} catch (const std::out_of_range&) {
    return std::nullopt;
}

/// The file does not say which hash it uses, but only one gives names of the lengths that it states.
std::optional<GitIndex> GitIndex::parse(std::string_view bytes) {
    auto index = parse_with_hash_size(bytes, sha1_size);
    return index ? std::move(index) : parse_with_hash_size(bytes, sha256_size);
}

std::string GitIndex::to_bytes() const {
    const auto is_extended = [](const Entry& entry) { return entry.extended_flags != 0; };
    std::string bytes = "DIRC";
    append_number(bytes, std::ranges::any_of(entries, is_extended) ? 3 : 2, 4);
    append_number(bytes, entries.size(), 4);
    for (const auto& entry : entries) {
        const auto start = bytes.size();
        bytes += entry.status_and_hash;
        const unsigned plain_flags = entry.flags & ~unsigned{has_extended_flags};
        append_number(bytes, plain_flags | (is_extended(entry) ? has_extended_flags : 0U), 2);
        if (is_extended(entry)) append_number(bytes, entry.extended_flags, 2);
        bytes += entry.name;
        bytes.append(padding_after(bytes.size() - start), '\0');
    }
    bytes += extensions;
    return bytes + crypto::raw_digest(hash_size == sha1_size ? "SHA1" : "SHA256", bytes);
}

constexpr std::uint64_t largest_git_index = mebibytes(256).bytes;

/// A submodule's .git is a file that names the folder. One that is outside the overlay cannot be changed.
std::optional<std::string> git_folder_of(int top, const std::string& repository) {
    auto path = path_in(repository, ".git");
    const HostFile host{top, path};
    if (host.is_folder()) return path;
    constexpr std::string_view key = "gitdir: ";
    const auto text = host.version(kibibytes(4).bytes).data.value_or("");
    if (!text.starts_with(key)) return std::nullopt;
    const std::string folder =
        (std::filesystem::path{repository} / sys::trim(text.substr(key.size()))).lexically_normal();
    return HostFile{top, folder}.is_folder() ? std::optional{folder} : std::nullopt;
}

}  // namespace

HiddenTrackedFiles::HiddenTrackedFiles(int top, const OriginalNames& names,
                                       const protocol::HidePatterns& hiding, std::uint64_t most_bytes) {
    auto folders = names.repositories();
    // The top folder may not have been listed.
    if (folders.empty() || folders.front() != ".") folders.emplace_back(".");
    for (const auto& folder : folders) {
        const auto git_folder = git_folder_of(top, folder);
        if (!git_folder || hiding.covers(*git_folder + "/index")) continue;
        const HostFile file{top, *git_folder + "/index"};
        if (!file.status) continue;
        auto index = GitIndex::parse(file.version(largest_git_index).data.value_or(""));
        if (!index) {
            if (names.has_any(hiding)) repositories_.push_back({*git_folder, false});
            continue;
        }
        Repository repository{*git_folder};
        for (auto& entry : index->entries) {
            if (!hiding.covers(path_in(folder, entry.name))) continue;
            repository.hidden.insert(entry.name);
            if ((entry.extended_flags & GitIndex::skip_worktree) == 0) repository.marked.insert(entry.name);
            entry.extended_flags |= GitIndex::skip_worktree;
        }
        const auto size = static_cast<std::uint64_t>(file.status->st_size);
        if (!repository.marked.empty() && size <= most_bytes && is_writable_in_a_cell(top, *git_folder)) {
            most_bytes -= size;
            // Git compares its files' times with the index's own, so that is kept.
            repository.given = {{.mode = static_cast<std::uint16_t>(file.status->st_mode & 0777U),
                                 .modified = sys::nanoseconds_of(file.status->st_mtim)},
                                index->to_bytes()};
        }
        if (!repository.hidden.empty()) repositories_.push_back(std::move(repository));
    }
}

std::map<std::string, Tree::Entry> HiddenTrackedFiles::marked_indexes() const {
    std::map<std::string, Tree::Entry> indexes;
    for (const auto& repository : repositories_) {
        if (!repository.given.bytes.empty()) indexes[repository.git_folder + "/index"] = repository.given;
    }
    return indexes;
}

/// Clears our marks from an index. Returns false if the index has lost a hidden file.
bool HiddenTrackedFiles::unmark(const Repository& repository, std::string& bytes) {
    auto index = repository.is_understood ? GitIndex::parse(bytes) : std::nullopt;
    if (!index) return false;
    auto missing = repository.hidden;
    for (auto& entry : index->entries) {
        missing.erase(entry.name);
        if (repository.marked.contains(entry.name))
            entry.extended_flags &= ~unsigned{GitIndex::skip_worktree};
    }
    if (missing.empty()) bytes = index->to_bytes();
    return missing.empty();
}

void HiddenTrackedFiles::unmark(Tree& upper) const {
    for (const auto& repository : repositories_) {
        const auto& folder = repository.git_folder;
        const auto index = upper.entries.find(folder + "/index");
        if (index == upper.entries.end() || index->second.node.kind != protocol::Node::Kind::file) continue;
        const auto own = upper.entries.find(folder);
        const bool is_merged =
            own != upper.entries.end() && own->second.node.kind == protocol::Node::Kind::folder;
        if (is_merged && index->second.bytes == repository.given.bytes) {
            upper.entries.erase(index);
        } else if (!unmark(repository, index->second.bytes)) {
            std::erase_if(upper.entries,
                          [&](const auto& entry) { return sys::is_within(entry.first, folder); });
            upper.omitted[folder] = would_untrack_a_hidden_file;
        }
    }
}

namespace {

constexpr const char* info_folder = ".git/info";
constexpr const char* exclude_file = ".git/info/exclude";

}  // namespace

IgnoredSource::IgnoredSource(int top, const protocol::HidePatterns& hiding, const std::string& pattern) {
    if (pattern.empty() || hiding.covers(exclude_file)) return;
    const char* nearest = HostFile{top, info_folder}.status ? info_folder : ".git";
    if (!HostFile{top, nearest}.is_folder() || !is_writable_in_a_cell(top, nearest)) return;
    const HostFile host{top, exclude_file};
    const auto old = host.status ? host.version(kibibytes(64).bytes) : Change::Version{.data = ""};
    if (!old.data || old.is_link) return;
    line_ = pattern + '\n';
    given_ = {{.mode = static_cast<std::uint16_t>(old.mode)}, line_ + *old.data};
}

std::map<std::string, Tree::Entry> IgnoredSource::files_for_cell() const {
    if (line_.empty()) return {};
    return {{exclude_file, given_}};
}

void IgnoredSource::take_out(Tree& upper) const {
    const auto file = upper.entries.find(exclude_file);
    if (line_.empty() || file == upper.entries.end()) return;
    const auto is_merged = [&](const char* folder) {
        const auto found = upper.entries.find(folder);
        return found != upper.entries.end() && found->second.node.kind == protocol::Node::Kind::folder;
    };
    std::string& bytes = file->second.bytes;
    if (bytes == given_.bytes && is_merged(".git") && is_merged(info_folder)) {
        upper.entries.erase(file);
        const auto next = upper.entries.lower_bound(sys::join(info_folder, ""));
        // An empty info folder may have been made only for that file.
        if (next == upper.entries.end() || !sys::is_within(next->first, info_folder))
            upper.entries.erase(info_folder);
    } else if (bytes.starts_with(line_)) {
        bytes.erase(0, line_.size());
    }
}

}  // namespace agentbox::overlay
