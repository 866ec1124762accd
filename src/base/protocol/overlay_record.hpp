#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::protocol {

/// What a tar archive cannot say about an overlay. It is saved as the archive's first member.
struct OverlayRecord {
    /// It starts with the staging prefix, so it is never among a workspace's files.
    static constexpr const char* member_name = ".agentbox-staging-overlay";

    std::string folder{};   ///< On the host.
    std::string session{};  ///< An id with no spaces.
    std::set<std::string> deleted{};
    /// For each file that the cell had changed, one word that stands for the host's version of it.
    std::map<std::string, std::string> host_versions{};
    /// Folders that the cell had made, or whose permissions it had set.
    std::set<std::string> own_folders{};
    std::set<std::string> own_trees{};  ///< Paths that are wholly the cell's. "." is everything.

    /// For each ref or entry of git's index that the cell had changed, the value that it changed, in hex.
    /// Archives from before agentbox knew git have none.
    std::optional<std::map<std::string, std::string>> git_bases{};

    /// Set while restoring: paths that are not the cell's own stay as the host now has them.
    bool restores_only_own = false;

    [[nodiscard]] bool is_in_own_tree(const std::string& path) const {
        auto part = sys::to_valid_utf8(path);
        while (part != "." && !own_trees.contains(part)) part = sys::parent_of(part);
        return own_trees.contains(part);
    }

    /// Each entry is a kind, a word and a path, with a space between them and a NUL after.
    [[nodiscard]] std::string to_bytes() const {
        std::string bytes;
        const auto add = [&](std::string_view kind, std::string_view word, std::string_view path) {
            bytes += sys::format("{} {} {}{}", kind, word, path, '\0');
        };
        add("folder", session, folder);
        for (const auto& path : deleted) add("deleted", "-", path);
        for (const auto& [path, version] : host_versions) add("host", version, path);
        for (const auto& path : own_folders) add("own-folder", "-", path);
        for (const auto& path : own_trees) add("own-tree", "-", path);
        if (git_bases) {
            add("git", "-", ".");
            for (const auto& [key, value] : *git_bases) add("git-base", value, key);
        }
        if (restores_only_own) add("only-own", "-", ".");
        return bytes;
    }

    static OverlayRecord parse(std::string_view bytes) {
        OverlayRecord record;
        for (auto entry : sys::split(bytes, {"\0", 1})) {
            const auto take_word = [&] {
                const auto word = entry.substr(0, entry.find(' '));
                entry.remove_prefix(std::min(word.size() + 1, entry.size()));
                return word;
            };
            const auto kind = take_word();
            const auto word = take_word();
            if (kind == "folder") {
                record.folder = entry;
                record.session = word;
            }
            if (kind == "deleted") record.deleted.emplace(entry);
            if (kind == "host") record.host_versions.emplace(entry, word);
            if (kind == "own-folder") record.own_folders.emplace(entry);
            if (kind == "own-tree") record.own_trees.emplace(entry);
            if (kind == "git") record.git_bases.emplace();
            if (kind == "git-base" && record.git_bases) record.git_bases->emplace(entry, word);
            if (kind == "only-own") record.restores_only_own = true;
        }
        return record;
    }
};

}  // namespace agentbox::protocol
