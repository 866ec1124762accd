#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "helpers/proxy/http/head.hpp"

namespace agentbox::egress {

/// Whether a request's body is in S3's own chunks, which lie inside HTTP's framing.
bool has_aws_chunks(const Head& request);

/// Separates the data in such a body from the lines around it: sizes, signatures and trailers.
class AwsChunkSplitter {
public:
    using Taker = std::function<void(std::string_view)>;

    /// Passes each byte, in order, to one of the two functions. A line is passed only when it is whole.
    /// Throws Malformed.
    void split(std::string_view piece, const Taker& take_data, const Taker& take_line);

    /// Throws Malformed unless the body may end here.
    void finish() const;

private:
    enum class Awaited : std::uint8_t { size, end_of_data, trailers };

    void read_line();

    Awaited awaited_ = Awaited::size;
    std::uint64_t data_left_ = 0;
    std::string line_;
};

}  // namespace agentbox::egress
