#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/sys/immovable.hpp"
#include "helpers/proxy/http/head.hpp"

namespace agentbox::egress {

/// The bytes are not valid HTTP, or two parsers could read them differently.
class Malformed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The stream ended amid a message.
class CutShort : public std::runtime_error {
public:
    CutShort() : std::runtime_error{"the connection ended amid a message"} {}
};

/// Reads the HTTP/1 messages of one connection, in constant memory. It throws Malformed or CutShort.
class MessageReader {
public:
    /// Blocks for at least one byte. 0 means the end.
    using Source = std::function<std::size_t(std::span<char>)>;

    explicit MessageReader(Source source);
    ~MessageReader();
    AGENTBOX_IMMOVABLE(MessageReader);

    /// False if the stream ends before another begins.
    bool await_message() { return !rest().empty() || fill(); }

    // These return nothing if the stream ends first.
    std::optional<Head> read_request();
    std::optional<Head> read_reply(bool has_no_body);

    /// The next piece of the body, without its framing. The view lasts until the next call.
    std::string_view read_body();

    [[nodiscard]] bool is_done() const;
    [[nodiscard]] bool is_chunked() const { return is_chunked_; }

    /// The body's Content-Length, if the head has one.
    [[nodiscard]] std::optional<std::uint64_t> length() const { return length_; }

    /// What has been read past the message.
    [[nodiscard]] std::string_view rest() const { return {input_.get() + begin_, end_ - begin_}; }

private:
    struct Parsers;

    /// Loose lines may be folded, or end in a bare line feed.
    enum class Lines : std::uint8_t { strict, loose };

    bool fill();
    std::optional<std::size_t> await_head(Lines lines);
    template <class Parser>
    Head parse_head(Parser& parser, std::string_view text);
    template <class Parser>
    std::string_view parse_body(Parser& parser);

    Source source_;
    std::unique_ptr<Parsers> parsers_;
    std::unique_ptr<char[]> input_;
    std::unique_ptr<char[]> output_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
    bool is_chunked_ = false;
    std::optional<std::uint64_t> length_;
};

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
