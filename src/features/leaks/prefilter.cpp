#include "features/leaks/prefilter.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <stdexcept>
#include <utility>

namespace agentbox::egress {
namespace {

using ByteSet = std::bitset<256>;

// Past this rate of false candidates, RE2 alone is faster.
constexpr std::size_t free_candidates = 64;
constexpr std::size_t bytes_for_each_candidate = 32;

void require(bool holds) {
    if (!holds) throw std::invalid_argument{"a pattern has syntax that the prefilter does not know"};
}

bool take(std::string_view& pattern, std::string_view prefix) {
    if (!pattern.starts_with(prefix)) return false;
    pattern.remove_prefix(prefix.size());
    return true;
}

ByteSet between(unsigned char first, unsigned char last) {
    ByteSet bytes;
    for (unsigned byte = first; byte <= last; ++byte) bytes.set(byte);
    return bytes;
}

ByteSet word_bytes() {
    return between('0', '9') | between('A', 'Z') | between('a', 'z') | between('_', '_');
}

unsigned char take_literal(std::string_view& pattern) {
    require(!pattern.empty());
    const auto byte = static_cast<unsigned char>(pattern.front());
    require(byte == '-' || byte == ' ' || word_bytes()[byte]);
    pattern.remove_prefix(1);
    return byte;
}

ByteSet take_item(std::string_view& pattern, bool is_in_class) {
    if (take(pattern, R"(\d)")) return between('0', '9');
    if (take(pattern, R"(\w)")) return word_bytes();
    const auto first = take_literal(pattern);
    const bool is_range = is_in_class && !pattern.starts_with("-]") && take(pattern, "-");
    return between(first, is_range ? take_literal(pattern) : first);
}

ByteSet take_atom(std::string_view& pattern) {
    if (!take(pattern, "[")) return take_item(pattern, false);
    auto bytes = take_item(pattern, true);
    while (!take(pattern, "]")) bytes |= take_item(pattern, true);
    return bytes;
}

/// Offsets are fixed only up to the first open-ended repetition. The rest is read just to check its syntax.
std::vector<ByteSet> start_of(std::string_view pattern) {
    std::vector<ByteSet> start;
    for (bool is_fixed = true; !pattern.empty();) {
        const auto bytes = take_atom(pattern);
        std::size_t count = 1;
        bool is_open = take(pattern, "+");
        if (!is_open && take(pattern, "{")) {
            const auto [end, error] = std::from_chars(pattern.data(), pattern.data() + pattern.size(), count);
            pattern.remove_prefix(end - pattern.data());
            is_open = take(pattern, ",");
            require(error == std::errc{} && take(pattern, "}"));
        }
        if (is_fixed) start.insert(start.end(), count, bytes);
        is_fixed = is_fixed && !is_open;
    }
    require(!start.empty());
    return start;
}

ByteSet bytes_at(const std::vector<ByteSet>& start, std::size_t offset) {
    return offset < start.size() ? start[offset] : ~ByteSet{};
}

}  // namespace

Prefilter::Prefilter(const std::vector<std::string_view>& patterns) {
    mismatches_.fill(~std::uint64_t{0});
    for (const auto pattern : patterns) add(start_of(pattern));
}

/// A bucket also accepts mixtures of its starts, so a start goes where it lets the fewest new texts through.
void Prefilter::add(Start start) {
    const auto texts_added = [&](const std::vector<Start>& bucket) {
        double before = 1;
        double after = 1;
        for (std::size_t offset = 0; offset < width; ++offset) {
            ByteSet bytes;
            for (const auto& other : bucket) bytes |= bytes_at(other, offset);
            before *= static_cast<double>(bytes.count());
            after *= static_cast<double>((bytes | bytes_at(start, offset)).count());
        }
        return after - before;
    };
    const std::size_t bucket = std::ranges::min_element(buckets_, {}, texts_added) - buckets_.begin();
    for (std::size_t offset = 0; offset < width; ++offset) {
        const auto bytes = bytes_at(start, offset);
        for (std::size_t byte = 0; byte < bytes.size(); ++byte) {
            if (bytes[byte]) mismatches_[byte] &= ~(std::uint64_t{1} << ((8 * offset) + bucket));
        }
    }
    buckets_[bucket].push_back(std::move(start));
}

bool Prefilter::begins_with_a_start(std::string_view text, std::size_t bucket) const {
    return std::ranges::any_of(buckets_[bucket], [&](const Start& start) {
        const auto allows = [](const ByteSet& bytes, unsigned char byte) { return bytes[byte]; };
        return std::ranges::equal(start, text.substr(0, start.size()), allows);
    });
}

// This is the shift-or algorithm, on one block of bytes at a time. Byte `i` of `ruled_out` has a bit for each
// bucket that cannot begin `i` bytes before the block. `next` collects the same for the following block.
bool Prefilter::may_match(std::string_view text) const {
    std::size_t candidates = 0;
    std::uint64_t ruled_out = ~std::uint64_t{0xFF};  // Nothing begins before the text.
    std::size_t block = 0;
    for (; block + width <= text.size(); block += width) {
        std::uint64_t next = 0;
#pragma GCC unroll 8
        for (std::size_t index = 0; index < width; ++index) {
            const auto mismatches = mismatches_[static_cast<unsigned char>(text.data()[block + index])];
            ruled_out |= mismatches >> (8 * index);
            next |= mismatches << (8 * (width - 1 - index)) << 8U;
        }
        for (auto left = ~std::exchange(ruled_out, next); left != 0; left &= left - 1) {
            const std::size_t bit = std::countr_zero(left);
            if (++candidates > free_candidates + (block / bytes_for_each_candidate)) return true;
            if (begins_with_a_start(text.substr(block - (bit / 8)), bit % 8)) return true;
        }
    }
    // The blocks have not decided the last few offsets.
    for (auto at = block - std::min(block, width - 1); at < text.size(); ++at) {
        for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
            if (begins_with_a_start(text.substr(at), bucket)) return true;
        }
    }
    return false;
}

}  // namespace agentbox::egress
