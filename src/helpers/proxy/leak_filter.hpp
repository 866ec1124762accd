#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include <agentbox/units.hpp>

#include "features/leaks/search.hpp"
#include "helpers/proxy/http/reader.hpp"
#include "helpers/proxy/stream.hpp"

namespace agentbox::egress {

/// A request's body, or a WebSocket's message, of up to this size is checked whole before any of it leaves.
inline constexpr std::size_t largest_checked_whole = mebibytes(1).bytes;

/// Passes on a stream's bytes only once they are known to be no part of any guarded text.
class LeakFilter {
public:
    explicit LeakFilter(const GuardedData& guarded,
                        Search::Compression compression = Search::Compression::gzip_anywhere)
        : search_{guarded, compression} {}

    /// Returns what may leave. Throws Refused.
    std::string pass(std::string_view piece, bool flushes) try {
        if (const auto matches = search_.add(piece, flushes); !matches.empty()) {
            const std::string rule{matches.front().rule};
            throw Refused{{rule == "card" ? protocol::Rule::card_leak : protocol::Rule::data_leak,
                           "it matches the data-loss rule for " + rule},
                          rule + " to "};
        }
        held_ += piece;
        const auto free = flushes ? held_.size() : std::max(search_.cleared(), passed_) - passed_;
        passed_ += free;
        std::string passing = held_.substr(0, free);
        held_.erase(0, free);
        return passing;
    } catch (const TooCompressed& error) {
        throw Refused{{protocol::Rule::bad_request, error.what()}};
    }

private:
    Search search_;
    std::string held_;
    std::uint64_t passed_ = 0;
};

/// Checks a request's body in the encoding that its head names, and lets it through unchanged.
class BodyFilter {
public:
    /// Throws Malformed for an encoding that cannot be checked.
    BodyFilter(const GuardedData& guarded, const Head& request);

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

    const GuardedData& guarded_;
    LeakFilter leak_filter_;
    std::optional<AwsChunkSplitter> splitter_;
    std::deque<HeldLine> held_lines_;
    std::size_t held_bytes_ = 0;
    std::uint64_t data_taken_ = 0;
    std::uint64_t data_passed_ = 0;
};

}  // namespace agentbox::egress
