#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sys/format.hpp"
#include "sys/text.hpp"

namespace agentbox::protocol {

/// What a tar archive cannot say about an overlay. It is saved as the archive's first member.
struct OverlayRecord {
    /// It starts with the staging prefix, so it is never among a workspace's files.
    static constexpr const char* member_name = ".agentbox-staging-overlay";

    std::string folder{};  ///< On the host.
    std::vector<std::string> deleted{};
    /// For each file that the cell had changed, one word that stands for the host's version of it.
    std::map<std::string, std::string> host_versions{};

    /// Each entry is a kind, a word and a path, with a space between them and a NUL after.
    [[nodiscard]] std::string to_bytes() const {
        std::string bytes = sys::format("folder - {}{}", folder, '\0');
        for (const auto& path : deleted) bytes += sys::format("deleted - {}{}", path, '\0');
        for (const auto& [path, version] : host_versions)
            bytes += sys::format("host {} {}{}", version, path, '\0');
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
            const auto version = take_word();
            if (kind == "folder") record.folder = entry;
            if (kind == "deleted") record.deleted.emplace_back(entry);
            if (kind == "host") record.host_versions.emplace(entry, version);
        }
        return record;
    }
};

}  // namespace agentbox::protocol
