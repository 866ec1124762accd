#include "features/overlay/git_index.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/crypto/crypto.hpp"

namespace agentbox::overlay {
namespace {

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

}  // namespace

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

}  // namespace agentbox::overlay
