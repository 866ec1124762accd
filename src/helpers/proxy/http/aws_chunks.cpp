#include "helpers/proxy/http/aws_chunks.hpp"

#include <algorithm>
#include <charconv>

#include "helpers/proxy/http/reader.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t longest_chunk_line = 4096;

}  // namespace

bool has_aws_chunks(const Head& request) {
    // Some clients show it only in x-amz-content-sha256.
    return request.lists("content-encoding", "aws-chunked") ||
           std::ranges::any_of(request.values("x-amz-content-sha256"), [](const std::string& value) {
               return value.starts_with("STREAMING-") && value.find("-PAYLOAD") != std::string::npos;
           });
}

void AwsChunkSplitter::split(std::string_view piece, const Taker& take_data, const Taker& take_line) {
    while (!piece.empty()) {
        if (data_left_ > 0) {
            const auto data = piece.substr(0, data_left_);
            piece.remove_prefix(data.size());
            data_left_ -= data.size();
            take_data(data);
            continue;
        }
        const auto size = std::min(piece.find('\n'), piece.size() - 1) + 1;
        line_ += piece.substr(0, size);
        piece.remove_prefix(size);
        if (line_.size() > longest_chunk_line) throw Malformed{"a line of its aws-chunked body is too long"};
        if (!line_.ends_with('\n')) continue;
        read_line();
        take_line(line_);
        line_.clear();
    }
}

void AwsChunkSplitter::read_line() {
    if (awaited_ == Awaited::end_of_data) {
        if (line_ != "\r\n") throw Malformed{"a chunk of its aws-chunked body is longer than it says"};
        awaited_ = Awaited::size;
    } else if (awaited_ == Awaited::size) {
        const auto [end, error] = std::from_chars(line_.data(), line_.data() + line_.size(), data_left_, 16);
        if (error != std::errc{} || (*end != ';' && *end != '\r'))
            throw Malformed{"a chunk of its aws-chunked body has no size"};
        awaited_ = data_left_ > 0 ? Awaited::end_of_data : Awaited::trailers;
    }
}

void AwsChunkSplitter::finish() const {
    if (awaited_ != Awaited::trailers || !line_.empty()) throw Malformed{"its aws-chunked body is cut short"};
}

}  // namespace agentbox::egress
