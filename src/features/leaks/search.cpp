#include "features/leaks/search.hpp"

#include <agentbox/units.hpp>

#include <cstring>

#include "features/leaks/decoding.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t least_overlap = kibibytes(8).bytes;
constexpr std::size_t most_expansion = 5;  // The growth from base64 and then escaping, with room to spare.
constexpr std::size_t batch = kibibytes(64).bytes;

// These bound decompression, because the cell's limits do not cover the proxy's CPU time.
constexpr std::uint64_t first_allowance = mebibytes(32).bytes;
constexpr std::uint64_t allowance_for_each_byte = 30;

// What follows a short match may yet show it to be part of something harmless.
constexpr std::size_t short_match = 256;

constexpr std::string_view gzip_start = "\x1f\x8b\x08";

}  // namespace

Search::Search(const GuardedData& guarded, Compression compression, int depth, Search* top)
    : guarded_{guarded},
      compression_{compression},
      depth_{depth},
      top_{top},
      allowance_{first_allowance},
      overlap_{least_overlap} {
    for (const auto& value : guarded.values)
        overlap_ = std::max(overlap_, most_expansion * value.bytes.size());
}

std::unique_ptr<Search> Search::inner() {
    const auto compression = compression_ == Compression::ignored ? compression_ : Compression::gzip_anywhere;
    return std::unique_ptr<Search>{
        new Search{guarded_, compression, depth_ - 1, top_ != nullptr ? top_ : this}};
}

std::vector<Match> Search::add(std::string_view piece, bool flushes) {
    window_ += piece;
    allowance_ += allowance_for_each_byte * piece.size();
    return flushes || start_ + window_.size() - scanned_ >= batch ? scan(flushes) : std::vector<Match>{};
}

std::vector<Match> Search::scan(bool flushes) {
    std::vector<Match> found;
    find_plain(found);
    if (depth_ > 0) find_encoded(found);
    scanned_ = start_ + window_.size();
    const auto decided = scanned_ - (flushes ? 0 : std::min<std::uint64_t>(scanned_, context_after));
    for (auto& match : found) {
        match.begin += start_;
        match.end += start_;
    }
    std::erase_if(found, [&](const Match& match) {
        return match.end <= reported_ || (match.end > decided && match.end - match.begin < short_match);
    });
    reported_ = std::max(reported_, decided);
    if (depth_ > 0 && compression_ != Compression::ignored) find_compressed(found, flushes);

    const auto dropped = window_.size() - std::min(window_.size(), overlap_);
    window_.erase(0, dropped);
    start_ += dropped;
    return found;
}

void Search::find_plain(std::vector<Match>& found) const {
    if (guarded_.patterns != nullptr) guarded_.patterns->find(window_, found);
    for (const auto& [name, bytes] : guarded_.values) {
        for (std::size_t at = 0; const void* place = ::memmem(window_.data() + at, window_.size() - at,
                                                              bytes.data(), bytes.size());) {
            at = static_cast<const char*>(place) - window_.data() + bytes.size();
            found.push_back({at - bytes.size(), at, name});
        }
    }
}

void Search::find_encoded(std::vector<Match>& found) {
    auto shortest = guarded_.patterns != nullptr ? guarded_.patterns->shortest() : least_overlap;
    for (const auto& value : guarded_.values) shortest = std::min(shortest, value.bytes.size());
    for (const auto decode : {decode_escapes, decode_base64}) {
        const auto decoded = decode(window_, shortest, nullptr);
        const auto matches = decoded.empty() ? std::vector<Match>{} : inner()->add(decoded, true);
        if (matches.empty()) continue;
        Origins origins;
        decode(window_, shortest, &origins);
        for (const auto& match : matches) {
            // In base64, one character can encode parts of two bytes. A match may also run on into the next
            // decoded part.
            const auto [first, last] =
                std::minmax_element(&origins.at(match.begin), &origins.at(match.end) + 1);
            const auto end = std::max(*last, origins.at(match.end - 1) + (decode == decode_base64 ? 2 : 1));
            found.push_back({*first, std::min(end, window_.size()), match.rule});
        }
    }
}

void Search::find_compressed(std::vector<Match>& found, bool flushes) {
    std::uint64_t& allowance = top_ != nullptr ? top_->allowance_ : allowance_;
    const auto note = [&](const std::vector<Match>& matches) {
        if (!matches.empty() && found.empty())
            found.push_back({compressed_from_, scanned_, matches.front().rule});
    };
    const auto spend = [&](std::size_t bytes) {
        if (bytes > allowance) throw TooCompressed{};
        allowance -= bytes;
    };
    for (auto rest = std::string_view{window_}.substr(decompressed_to_ - start_); found.empty();) {
        if (!inflater_) {
            const bool starts_here = compression_ == Compression::zlib_at_start && decompressed_to_ == 0;
            const auto at = starts_here ? 0 : rest.find(gzip_start);
            if (at == std::string_view::npos) {
                decompressed_to_ = scanned_ - std::min(rest.size(), gzip_start.size() - 1);
                return;
            }
            rest.remove_prefix(at);
            spend(kibibytes(4).bytes);
            compressed_from_ = scanned_ - rest.size();
            // One search serves all gzip members, since they decompress to one stream.
            if (!decompressed_) decompressed_ = inner();
            inflater_.emplace();
        }
        const auto state = inflater_->inflate(rest, [&](std::string_view piece) {
            spend(piece.size());
            note(decompressed_->add(piece, false));
        });
        decompressed_to_ = scanned_ - rest.size();
        if (state == Inflater::State::going) break;
        inflater_.reset();
        spend(decompressed_->window_.size());
        note(decompressed_->scan(true));
    }
    if (decompressed_ && found.empty()) note(decompressed_->scan(flushes));
    decompressed_to_ = scanned_;
}

}  // namespace agentbox::egress
