#pragma once

#include <deque>
#include <optional>

#include "helpers/proxy/http/aws_chunks.hpp"
#include "helpers/proxy/sieve.hpp"

namespace agentbox::egress {

/// Checks a request's body in the encoding that its head names, and lets it through unchanged.
class BodyFilter {
public:
    /// Throws Malformed for an encoding that cannot be checked.
    BodyFilter(const Guarded& guarded, const Head& request);

    /// Returns what may leave. Throws Refused or Malformed.
    std::string pass(std::string_view piece, bool ends);

private:
    /// A line of an aws-chunked body, which waits until the data before it has been cleared.
    struct HeldLine {
        std::uint64_t data_before = 0;
        std::string text;
    };

    void hold(std::string_view line, std::uint64_t data_before);
    std::string with_held_lines(std::string_view cleared);

    const Guarded& guarded_;
    Sieve sieve_;
    std::optional<AwsChunkSplitter> splitter_;
    std::deque<HeldLine> held_lines_;
    std::size_t held_bytes_ = 0;
    std::uint64_t data_taken_ = 0;
    std::uint64_t data_passed_ = 0;
};

}  // namespace agentbox::egress
