#include "helpers/proxy/http/reader.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "base/sys/text.hpp"

namespace agentbox::egress {
namespace {

std::vector<std::string> unfolded_lines(std::string_view head) {
    std::vector<std::string> lines;
    for (const auto line : sys::split(head, "\r\n")) {
        const bool continues_field = lines.size() > 1 && (line.starts_with(' ') || line.starts_with('\t'));
        if (continues_field)
            lines.back().append(" ").append(sys::trim(line));
        else
            lines.emplace_back(line);
    }
    return lines;
}

std::string without_spaces_at_colon(std::string_view field) {
    const auto colon = field.find(':');
    if (colon == std::string_view::npos) return std::string{field};
    return std::string{sys::trim(field.substr(0, colon))}.append(":").append(
        sys::trim(field.substr(colon + 1)));
}

/// Rewrites a reply's head in the strict form that Beast demands. It mends only what clients accept and is
/// unambiguous: bare line feeds, folded lines, space before a colon, a repeated framing field, and a missing
/// reason phrase.
std::string strict_reply_head(std::string_view head) {
    const auto lines = unfolded_lines(head);
    if (lines.empty()) return std::string{head};
    const bool has_no_reason = lines.front().size() == std::string_view{"HTTP/1.1 200"}.size();
    std::string text = lines.front() + (has_no_reason ? " \r\n" : "\r\n");
    std::set<std::string> framing;
    for (const auto& line : std::span{lines}.subspan(1)) {
        const auto field = without_spaces_at_colon(line);
        const auto lower = sys::lowercase(field);
        const bool frames_body =
            lower.starts_with("content-length:") || lower.starts_with("transfer-encoding:");
        if (!frames_body || framing.insert(lower).second) text.append(field).append("\r\n");
    }
    return text + "\r\n";
}

namespace http = boost::beast::http;

constexpr std::size_t longest_head = 60'000;  // Beast keeps a field's size in 16 bits.
constexpr std::size_t buffer_size = std::size_t{128} * 1024;

void require(bool holds, const char* fault) {
    if (!holds) throw Malformed{fault};
}

/// Refuses ambiguous framing. Beast accepts some of it, and may read it differently from the server.
void check_framing(const Head& head) {
    const auto lengths = head.values("content-length");
    const auto codings = head.values("transfer-encoding");
    require(lengths.size() + codings.size() <= 1, "it frames its body in more than one way");
    require(lengths.empty() || (!lengths.front().empty() &&
                                lengths.front().find_first_not_of("0123456789") == std::string::npos),
            "its Content-Length is not one number");
    require(codings.empty() || (sys::lowercase(codings.front()) == "chunked" && !head.is_old),
            "its Transfer-Encoding is not plain chunked");
}

template <class Text>
std::string copied(const Text& text) {
    return {text.data(), text.size()};
}

}  // namespace

struct MessageReader::Parsers {
    std::optional<http::request_parser<http::buffer_body>> request;
    std::optional<http::response_parser<http::buffer_body>> reply;
};

MessageReader::MessageReader(Source source)
    : source_{std::move(source)},
      parsers_{std::make_unique<Parsers>()},
      input_{new char[buffer_size]},
      output_{new char[buffer_size]} {}

MessageReader::~MessageReader() = default;

bool MessageReader::fill() {
    require(rest().size() < longest_head, "its head, or a line of its chunks, is too long");
    std::memmove(input_.get(), rest().data(), rest().size());
    end_ -= std::exchange(begin_, 0);
    const auto count = source_({input_.get() + end_, buffer_size - end_});
    end_ += count;
    return count > 0;
}

/// Waits for a whole head, and returns its size. Each byte is checked as it arrives, since another protocol
/// may never send an empty line.
std::optional<std::size_t> MessageReader::await_head(Lines lines) {
    for (std::size_t at = 0;; ++at) {
        if (at == rest().size() && !fill()) {
            if (at == 0) return std::nullopt;
            throw CutShort{};
        }
        require(at < longest_head, "its head is too long");
        const auto byte = static_cast<unsigned char>(rest()[at]);
        const auto before = rest().substr(0, at);
        const bool is_loose = lines == Lines::loose;
        require(before.ends_with('\r') == (byte == '\n') || (is_loose && byte == '\n'),
                "a line of its head does not end in CRLF");
        require(byte >= ' ' || byte == '\r' || byte == '\n' || byte == '\t', "it is not HTTP");
        require(is_loose || !before.ends_with('\n') || (byte != ' ' && byte != '\t'),
                "a line of its head is folded");
        if (byte == '\n' && (before.ends_with("\n\r") || before.ends_with('\n'))) return at + 1;
    }
}

template <class Parser>
Head MessageReader::parse_head(Parser& parser, std::string_view text) {
    parser.header_limit(buffer_size);
    parser.body_limit(std::numeric_limits<std::uint64_t>::max());
    boost::system::error_code error;
    const auto used = parser.put(boost::asio::buffer(text.data(), text.size()), error);
    if (error) throw Malformed{"it is not well-formed HTTP/1: " + error.message()};
    require(used == text.size() && parser.is_header_done(), "it is not well-formed HTTP/1");
    parser.eager(true);

    Head head{.is_old = parser.get().version() < 11};
    for (const auto& field : parser.get())
        head.fields.push_back({copied(field.name_string()), copied(field.value())});
    check_framing(head);
    is_chunked_ = parser.chunked();
    const auto lengths = head.values("content-length");
    length_ = lengths.empty() ? std::nullopt : sys::leading_number(lengths.front());
    return head;
}

std::optional<Head> MessageReader::read_request() {
    const auto size = await_head(Lines::strict);
    if (!size) return std::nullopt;
    auto& parser = parsers_->request.emplace();
    Head head = parse_head(parser, rest().substr(0, *size));
    begin_ += *size;
    head.method = copied(parser.get().method_string());
    head.target = copied(parser.get().target());
    return head;
}

std::optional<Head> MessageReader::read_reply(bool has_no_body) {
    const auto size = await_head(Lines::loose);
    if (!size) return std::nullopt;
    auto& parser = parsers_->reply.emplace();
    parser.skip(has_no_body);
    Head head = parse_head(parser, strict_reply_head(rest().substr(0, *size)));
    begin_ += *size;
    head.status = parser.get().result_int();
    head.reason = copied(parser.get().reason());
    return head;
}

template <class Parser>
std::string_view MessageReader::parse_body(Parser& parser) {
    auto& body = parser.get().body();
    body.data = output_.get();
    body.size = buffer_size;
    for (bool is_stuck = rest().empty(); !parser.is_done() && body.size == buffer_size;) {
        boost::system::error_code error;
        if (is_stuck && !fill()) {
            parser.put_eof(error);
            if (error) throw CutShort{};
            break;
        }
        // Beast fails an assertion on the first four bytes of a last chunk, so wait for a fifth.
        is_stuck = is_chunked_ && rest().size() == 4 && rest().starts_with("0\r\n");
        if (is_stuck) continue;
        const auto used = parser.put(boost::asio::buffer(rest().data(), rest().size()), error);
        if (error && error != http::error::need_more && error != http::error::need_buffer)
            throw Malformed{"its chunks are not well formed: " + error.message()};
        begin_ += used;
        is_stuck = used == 0 || rest().empty();
    }
    return {output_.get(), buffer_size - body.size};
}

std::string_view MessageReader::read_body() {
    auto& [request, reply] = *parsers_;
    if (request) return parse_body(*request);
    return reply ? parse_body(*reply) : "";
}

bool MessageReader::is_done() const {
    const auto& [request, reply] = *parsers_;
    return request ? request->is_done() : !reply || reply->is_done();
}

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
