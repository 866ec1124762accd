#pragma once

#include <algorithm>

#include "features/leaks/search.hpp"
#include "features/masking/masking.hpp"

namespace agentbox::egress {

/// Masks what a Search finds. It does not look inside gzip, where a mask would corrupt all that follows.
class SearchMasker : public Masker {
public:
    explicit SearchMasker(Guarded guarded) : guarded_{std::move(guarded)} {}

    std::string pass(std::string_view piece, bool settles) override {
        held_ += piece;
        for (const auto& match : search_.add(piece, settles)) {
            for (auto at = std::max(match.begin, passed_); at < match.end; ++at)
                held_.at(at - passed_) = mask;
        }
        const auto free = settles ? held_.size() : std::max(search_.cleared(), passed_) - passed_;
        std::string passing = held_.substr(0, free);
        held_.erase(0, free);
        passed_ += free;
        return passing;
    }

private:
    Guarded guarded_;
    Search search_{guarded_, Search::Packing::ignored};
    std::string held_;
    std::uint64_t passed_ = 0;
};

}  // namespace agentbox::egress
