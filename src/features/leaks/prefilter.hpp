#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

namespace agentbox::egress {

/// Rules out most text several times faster than RE2 can, by looking only for how a match would start.
class Prefilter {
public:
    /// Each pattern is in a subset of RE2's syntax: letters, digits, "-", "_", " ", \d, \w and [classes],
    /// each with an optional {n}, {n,} or +. Throws std::invalid_argument for anything else.
    explicit Prefilter(const std::vector<std::string_view>& patterns);

    /// False only if no pattern matches anywhere in the text.
    [[nodiscard]] bool may_match(std::string_view text) const;

private:
    /// The bytes that a match can have at each of its first offsets.
    using Start = std::vector<std::bitset<256>>;

    static constexpr std::size_t width = 8;

    void add(Start start);
    [[nodiscard]] bool begins_with_a_start(std::string_view text, std::size_t bucket) const;

    std::array<std::vector<Start>, width> buckets_;
    /// For each byte value, bit `8 * offset + bucket` is set if no start in that bucket has it at that
    /// offset.
    std::array<std::uint64_t, 256> mismatches_{};
};

}  // namespace agentbox::egress
