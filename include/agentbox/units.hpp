#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include <agentbox/export.hpp>

namespace agentbox {

using Duration = std::chrono::nanoseconds;

struct ByteSize {
    std::uint64_t bytes = 0;

    auto operator<=>(const ByteSize&) const = default;
};

constexpr ByteSize kibibytes(std::uint64_t count) {
    return {count << 10U};
}
constexpr ByteSize mebibytes(std::uint64_t count) {
    return {count << 20U};
}
constexpr ByteSize gibibytes(std::uint64_t count) {
    return {count << 30U};
}

/// Reads "512MiB", "256 mb", "1.5G" or a number of bytes. Every unit is a power of 1,024.
AGENTBOX_API ByteSize parse_size(std::string_view text);

/// Reads "500ms", "2 min", "1m30s" or a number of seconds.
AGENTBOX_API Duration parse_duration(std::string_view text);

/// The shortest exact spelling, which the parsers read back.
AGENTBOX_API std::string to_string(ByteSize size);
AGENTBOX_API std::string to_string(Duration duration);

}  // namespace agentbox
