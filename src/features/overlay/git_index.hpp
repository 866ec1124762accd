#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <agentbox/units.hpp>

namespace agentbox::overlay {

inline constexpr std::uint64_t largest_git_index = mebibytes(256).bytes;

/// Git's index, as gitformat-index(5) describes it. A cell may have written the bytes.
struct GitIndex {
    /// Tells git that the file's absence from the working tree is no deletion.
    static constexpr std::uint16_t skip_worktree = 0x4000;
    static constexpr std::uint16_t intent_to_add = 0x2000;
    static constexpr std::uint16_t stage_bits = 0x3000;
    static constexpr std::uint16_t name_length_bits = 0xFFF;

    // The offsets in an entry's status.
    static constexpr std::size_t modified_at = 8;
    static constexpr std::size_t mode_at = 24;
    static constexpr std::size_t size_at = 36;
    static constexpr std::size_t status_size = 40;

    struct Entry {
        std::string status_and_hash;
        std::uint16_t flags = 0;  ///< Without the name's length.
        std::uint16_t extended_flags = 0;
        std::string name;
    };

    /// Returns the bytes of a file that is beside the index.
    using ReadBeside = std::function<std::string(const std::string& name)>;

    /// Returns nothing if the index is malformed. A split index keeps entries in another file, so it needs
    /// `read_beside`.
    static std::optional<GitIndex> parse(std::string_view bytes, const ReadBeside& read_beside = {});

    /// Puts the entries in git's order.
    void sort();

    /// Writes version 2, or 3 if an entry needs it. Throws HostError if there is no libcrypto.
    [[nodiscard]] std::string to_bytes() const;

    std::vector<Entry> entries;
    std::string extensions;
    std::size_t hash_size = 0;
};

/// The number that all of `bytes` make, with the most significant first.
std::uint64_t big_endian(std::string_view bytes);

}  // namespace agentbox::overlay
