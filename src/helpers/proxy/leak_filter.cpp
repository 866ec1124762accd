#include "helpers/proxy/leak_filter.hpp"

namespace agentbox::egress {
namespace {

Search::Compression compression_of(const Head& request) {
    auto codings = request.items("content-encoding");
    // These do not compress the body. All but the first are common mistakes.
    for (const char* plain : {"aws-chunked", "utf-8", "utf8", "binary", "none"}) std::erase(codings, plain);
    const auto coding = codings.empty() ? "identity" : codings.front();
    if (codings.size() > 1 ||
        (coding != "identity" && coding != "gzip" && coding != "x-gzip" && coding != "deflate"))
        throw Malformed{"its Content-Encoding cannot be checked; use gzip or none"};
    return coding == "deflate" ? Search::Compression::zlib_at_start : Search::Compression::gzip_anywhere;
}

}  // namespace

BodyFilter::BodyFilter(const GuardedData& guarded, const Head& request)
    : guarded_{guarded}, leak_filter_{guarded, compression_of(request)} {
    if (has_aws_chunks(request)) splitter_.emplace();
}

std::string BodyFilter::pass(std::string_view piece, bool ends) {
    if (!splitter_) return leak_filter_.pass(piece, ends);
    // The data is searched without the chunk lines, or a match could hide across two chunks.
    std::string data;
    splitter_->split(
        piece, [&](std::string_view part) { data += part; },
        [&](std::string_view line) { hold(line, data_taken_ + data.size()); });
    if (ends) splitter_->finish();
    data_taken_ += data.size();
    return with_held_lines(leak_filter_.pass(data, ends));
}

void BodyFilter::hold(std::string_view line, std::uint64_t data_before) {
    LeakFilter{guarded_}.pass(line, true);
    held_bytes_ += sizeof(HeldLine) + line.size();
    if (held_bytes_ > largest_checked_whole)
        throw Malformed{"its aws-chunked body has too many small chunks; S3 wants 8 KiB in each"};
    held_lines_.push_back({data_before, std::string{line}});
}

std::string BodyFilter::with_held_lines(std::string_view cleared) {
    std::string passing;
    while (!held_lines_.empty() && held_lines_.front().data_before <= data_passed_ + cleared.size()) {
        const auto& [data_before, text] = held_lines_.front();
        passing.append(cleared.substr(0, data_before - data_passed_)).append(text);
        cleared.remove_prefix(data_before - data_passed_);
        data_passed_ = data_before;
        held_bytes_ -= sizeof(HeldLine) + text.size();
        held_lines_.pop_front();
    }
    data_passed_ += cleared.size();
    return passing.append(cleared);
}

}  // namespace agentbox::egress
