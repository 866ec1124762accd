#include "features/overlay/git_index.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "base/crypto/crypto.hpp"
#include "base/protocol/git_messages.hpp"
#include "base/sys/text.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::uint16_t has_extended_flags = 0x4000;
constexpr std::size_t longest_entry_name = 4096;
constexpr std::size_t most_name_bytes_for_each_byte = 8;  // Version 4 compresses the names.

/// Reads from the front of the bytes, and throws std::out_of_range at their end.
struct IndexReader {
    std::string_view rest;

    std::string_view take(std::size_t size) {
        const auto taken = rest.substr(0, size);
        rest = rest.substr(size);
        return taken;
    }

    std::uint32_t take_number(std::size_t size) { return big_endian(take(size)); }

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

std::pair<std::string_view, unsigned> order_of(const GitIndex::Entry& entry) {
    return {entry.name, entry.flags & GitIndex::stage_bits};
}

void append_number(std::string& bytes, std::size_t number, std::size_t size) {
    while (size-- > 0) bytes += static_cast<char>(number >> (8 * size));
}

GitIndex::Entry take_entry(IndexReader& reader, std::uint32_t version, const GitIndex& so_far) {
    const auto size_before = reader.rest.size();
    GitIndex::Entry entry{std::string{reader.take(GitIndex::status_size + so_far.hash_size)}};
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
    if (std::min<std::size_t>(entry.name.size(), GitIndex::name_length_bits) !=
        (entry.flags & GitIndex::name_length_bits))
        throw std::out_of_range{"a name"};
    entry.flags &= ~unsigned{GitIndex::name_length_bits | has_extended_flags};
    return entry;
}

/// The set bits of an EWAH bitmap, as gitformat-bitmap describes it. All must be below `count`.
std::vector<std::size_t> take_bitmap(IndexReader& reader, std::size_t count) {
    constexpr std::size_t word_bits = 64;
    reader.take(4);
    IndexReader words{reader.take(std::size_t{reader.take_number(4)} * 8)};
    reader.take(4);
    std::vector<std::size_t> bits;
    const auto add = [&](std::size_t bit) {
        if (bit >= count) throw std::out_of_range{"a bit"};
        bits.push_back(bit);
    };
    for (std::size_t at = 0; !words.rest.empty();) {
        const auto marker = big_endian(words.take(8));
        const auto end_of_run = at + (((marker >> 1U) & 0xFFFFFFFFU) * word_bits);
        for (; (marker & 1U) != 0 && at < end_of_run; ++at) add(at);
        at = end_of_run;
        for (auto literals = marker >> 33U; literals > 0; --literals, at += word_bits) {
            for (auto word = big_endian(words.take(8)); word != 0; word &= word - 1)
                add(at + std::countr_zero(word));
        }
    }
    return bits;
}

/// A split index deletes and replaces some of a shared index's entries, and adds the rest of its own.
void join_shared_index(GitIndex& index, IndexReader link, const GitIndex::ReadBeside& read_beside) {
    const auto id = link.take(index.hash_size);
    if (id.find_first_not_of('\0') == std::string_view::npos) return;
    auto shared = GitIndex::parse(read_beside("sharedindex." + sys::to_hex(id)));
    if (!shared || shared->hash_size != index.hash_size) throw std::out_of_range{"a shared index"};
    auto& entries = shared->entries;
    std::size_t replaced = 0;
    if (!link.rest.empty()) {
        const auto deleted = take_bitmap(link, entries.size());
        for (const auto at : take_bitmap(link, entries.size())) {
            index.entries.at(replaced).name = std::move(entries[at].name);
            entries[at] = std::move(index.entries[replaced++]);
        }
        for (const auto at : deleted) entries[at].name.clear();
    }
    index.entries.erase(index.entries.begin(), index.entries.begin() + static_cast<std::ptrdiff_t>(replaced));
    std::ranges::move(entries, std::back_inserter(index.entries));
    std::erase_if(index.entries, [](const GitIndex::Entry& entry) { return entry.name.empty(); });
    index.sort();
    const auto repeated = std::ranges::unique(index.entries, {}, order_of);
    index.entries.erase(repeated.begin(), repeated.end());
}

std::optional<GitIndex> parse_with_hash_size(std::string_view bytes, std::size_t hash_size,
                                             const GitIndex::ReadBeside& read_beside) try {
    IndexReader reader{IndexReader{bytes}.take(bytes.size() - hash_size)};
    if (reader.take(4) != "DIRC") return std::nullopt;
    const auto version = reader.take_number(4);
    if (version < 2 || version > 4) return std::nullopt;
    GitIndex index{.hash_size = hash_size};
    std::size_t name_bytes = 0;
    for (auto count = reader.take_number(4); count > 0; --count) {
        index.entries.push_back(take_entry(reader, version, index));
        name_bytes += index.entries.back().name.size();
        if (name_bytes > most_name_bytes_for_each_byte * bytes.size()) return std::nullopt;
    }
    for (bool is_split = false; !reader.rest.empty();) {
        const auto whole = reader.rest;
        const auto kind = reader.take(4);
        const auto data = reader.take(reader.take_number(4));
        if (kind == "link") {
            if (!read_beside || std::exchange(is_split, true)) return std::nullopt;
            join_shared_index(index, {data}, read_beside);
            continue;
        }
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

std::uint64_t big_endian(std::string_view bytes) {
    std::uint64_t number = 0;
    for (const unsigned char byte : bytes) number = (number << 8U) | byte;
    return number;
}

void GitIndex::sort() {
    std::ranges::stable_sort(entries, {}, order_of);
}

/// The file does not say which hash it uses, but only one gives names of the lengths that it states.
std::optional<GitIndex> GitIndex::parse(std::string_view bytes, const ReadBeside& read_beside) {
    auto index = parse_with_hash_size(bytes, protocol::sha1_size, read_beside);
    return index ? std::move(index) : parse_with_hash_size(bytes, protocol::sha256_size, read_beside);
}

std::string GitIndex::to_bytes() const {
    const auto is_extended = [](const Entry& entry) { return entry.extended_flags != 0; };
    std::string bytes = "DIRC";
    append_number(bytes, std::ranges::any_of(entries, is_extended) ? 3 : 2, 4);
    append_number(bytes, entries.size(), 4);
    for (const auto& entry : entries) {
        const auto start = bytes.size();
        bytes += entry.status_and_hash;
        const unsigned plain_flags = entry.flags | std::min<std::size_t>(entry.name.size(), name_length_bits);
        append_number(bytes, plain_flags | (is_extended(entry) ? has_extended_flags : 0U), 2);
        if (is_extended(entry)) append_number(bytes, entry.extended_flags, 2);
        bytes += entry.name;
        bytes.append(padding_after(bytes.size() - start), '\0');
    }
    bytes += extensions;
    return bytes + crypto::raw_digest(protocol::git_hash_algorithm(hash_size), bytes);
}

}  // namespace agentbox::overlay
