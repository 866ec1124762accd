#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace agentbox::overlay {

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

}  // namespace agentbox::overlay
