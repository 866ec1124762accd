#pragma once

#include <algorithm>

#include <agentbox/units.hpp>

#include "features/leaks/search.hpp"
#include "helpers/proxy/faults.hpp"

namespace agentbox::egress {

/// A request's body, or a WebSocket's message, of up to this size is checked whole before any of it leaves.
inline constexpr std::size_t held_whole = mebibytes(1).bytes;

/// Passes on a stream's bytes only once they are known to be no part of any guarded text.
class Sieve {
public:
    explicit Sieve(const Guarded& guarded, Search::Packing packing = Search::Packing::gzip_anywhere)
        : search_{guarded, packing} {}

    /// Returns what may leave. Throws Refused.
    std::string pass(std::string_view piece, bool settles) try {
        if (const auto matches = search_.add(piece, settles); !matches.empty()) {
            const std::string rule{matches.front().rule};
            throw Refused{{rule == "card" ? protocol::Rule::card_leak : protocol::Rule::data_leak,
                           "it matches the data-loss rule for " + rule},
                          rule + " to "};
        }
        held_ += piece;
        const auto free = settles ? held_.size() : std::max(search_.cleared(), passed_) - passed_;
        passed_ += free;
        std::string passing = held_.substr(0, free);
        held_.erase(0, free);
        return passing;
    } catch (const TooPacked& error) {
        throw Refused{{protocol::Rule::bad_request, error.what()}};
    }

private:
    Search search_;
    std::string held_;
    std::uint64_t passed_ = 0;
};

}  // namespace agentbox::egress
