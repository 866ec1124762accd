#pragma once

// Searches that test 16 bytes at a time. GCC and Clang compile their vector types to SSE2 or NEON.
// `is_sought` must work on both one byte and a ByteVector, as `[](auto byte) { return byte < ' '; }` does.

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace agentbox::egress {

using ByteVector [[gnu::vector_size(16)]] = unsigned char;

/// Has bit `i` set if `bytes[i]` is sought.
template <class Test>
std::uint16_t sought_bits(const char* bytes, Test is_sought) {
    static_assert(std::endian::native == std::endian::little);
    ByteVector vector;
    std::memcpy(&vector, bytes, sizeof vector);
    const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(is_sought(vector));
    // This keeps a different bit of each byte, and the product adds them up in the top byte.
    const auto gather = [](std::uint64_t half) {
        return ((half & 0x8040201008040201) * 0x0101010101010101) >> 56U;
    };
    return gather(low) | (gather(high) << 8U);
}

/// The offset of the first sought byte at or after `at`, or the text's size.
template <class Test>
std::size_t scan_forward(std::string_view text, std::size_t at, Test is_sought) {
    for (; at + sizeof(ByteVector) <= text.size(); at += sizeof(ByteVector)) {
        if (const auto bits = sought_bits(text.data() + at, is_sought)) return at + std::countr_zero(bits);
    }
    while (at < text.size() && !is_sought(static_cast<unsigned char>(text[at]))) ++at;
    return at;
}

/// The offset just after the last sought byte before `at`, or 0.
template <class Test>
std::size_t scan_back(std::string_view text, std::size_t at, Test is_sought) {
    for (; at >= sizeof(ByteVector); at -= sizeof(ByteVector)) {
        if (const auto bits = sought_bits(&text[at - 1] + 1 - sizeof(ByteVector), is_sought))
            return at - std::countl_zero(bits);
    }
    while (at > 0 && !is_sought(static_cast<unsigned char>(text[at - 1]))) --at;
    return at;
}

}  // namespace agentbox::egress
