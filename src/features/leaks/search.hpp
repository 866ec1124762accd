#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "features/leaks/inflater.hpp"
#include "features/leaks/patterns.hpp"
#include "features/masking/redaction.hpp"

namespace agentbox::egress {

/// The patterns and values that must not leave one cell.
struct GuardedData {
    struct Value {
        std::string name;
        std::string bytes;
    };

    const Patterns* patterns = nullptr;
    std::vector<Value> values{};
};

class TooCompressed : public std::runtime_error {
public:
    TooCompressed() : std::runtime_error{"it unpacks to too many bytes to check"} {}
};

/// Finds guarded text in a stream, however it is cut into pieces, under up to three layers of escapes,
/// base64 and gzip. It holds a bounded window.
class Search {
public:
    enum class Compression : std::uint8_t { ignored, gzip_anywhere, zlib_at_start };

    /// `guarded` must outlive this.
    Search(const GuardedData& guarded, Compression compression)
        : Search{guarded, compression, deepest, nullptr} {}

    /// Returns the matches found so far. Unless it `flushes`, a match may be returned only by a later call.
    /// Throws TooCompressed.
    std::vector<Match> add(std::string_view piece, bool flushes);

    /// The stream is clear up to this offset: no later match starts before it, unless a flush came in
    /// between.
    [[nodiscard]] std::uint64_t cleared() const { return start_; }

private:
    static constexpr int deepest = 3;

    Search(const GuardedData& guarded, Compression compression, int depth, Search* top);

    std::vector<Match> scan(bool flushes);
    void find_plain(std::vector<Match>& found) const;
    void find_encoded(std::vector<Match>& found);
    void find_compressed(std::vector<Match>& found, bool flushes);
    [[nodiscard]] std::unique_ptr<Search> inner();

    const GuardedData& guarded_;
    Compression compression_;
    int depth_;
    Search* top_;  ///< The outermost search, which keeps the allowance. Null in that one.
    std::uint64_t allowance_;
    std::size_t overlap_;
    std::string window_;
    std::uint64_t start_ = 0;
    std::uint64_t scanned_ = 0;
    std::uint64_t reported_ = 0;
    std::uint64_t decompressed_to_ = 0;
    std::uint64_t compressed_from_ = 0;
    std::optional<Inflater> inflater_;
    std::unique_ptr<Search> decompressed_;
};

/// Masks what a Search finds. It does not look inside gzip, where a mask would corrupt all that follows.
class SearchMasker : public Masker {
public:
    explicit SearchMasker(GuardedData guarded) : guarded_{std::move(guarded)} {}

    std::string pass(std::string_view piece, bool flushes) override {
        held_ += piece;
        for (const auto& match : search_.add(piece, flushes)) {
            for (auto at = std::max(match.begin, passed_); at < match.end; ++at)
                held_.at(at - passed_) = mask;
        }
        const auto free = flushes ? held_.size() : std::max(search_.cleared(), passed_) - passed_;
        std::string passing = held_.substr(0, free);
        held_.erase(0, free);
        passed_ += free;
        return passing;
    }

private:
    GuardedData guarded_;
    Search search_{guarded_, Search::Compression::ignored};
    std::string held_;
    std::uint64_t passed_ = 0;
};

}  // namespace agentbox::egress
