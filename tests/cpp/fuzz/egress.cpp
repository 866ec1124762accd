#include <algorithm>
#include <array>

#include <agentbox/error.hpp>

#include <utility>
#include "base/net/dns.hpp"
#include "features/leaks/search.hpp"
#include "features/leaks/secret_masker.hpp"
#include "fuzz/target.hpp"
#include "helpers/proxy/http/reader.hpp"
#include "helpers/proxy/http/websocket.hpp"
#include "model/egress/rule_set.hpp"

namespace agentbox::fuzz {
namespace {

using namespace agentbox::egress;
using namespace std::string_literals;

constexpr std::string_view secret = "abab-secret-abab";

template <class Filter>
std::string in_pieces(std::string_view bytes, std::size_t step, Filter filter) {
    std::string out;
    for (std::size_t at = 0; at < bytes.size(); at += step)
        out += filter(bytes.substr(at, step), at + step >= bytes.size());
    return out;
}

/// Each whole message, as the proxy would pass it on.
std::string rewritten(std::string_view bytes, std::size_t step, bool are_replies) {
    MessageReader reader{[&](std::span<char> buffer) {
        const auto count = bytes.copy(buffer.data(), std::min(step, buffer.size()));
        bytes.remove_prefix(count);
        return count;
    }};
    std::string out;
    try {
        while (auto head = are_replies ? reader.read_reply(false) : reader.read_request()) {
            std::string body;
            while (!reader.is_done()) body += reader.read_body();
            head->erase_hop_fields();
            head->set("Content-Length", std::to_string(body.size()));
            out += head->to_bytes() + body;
        }
    } catch (const Malformed&) {  // NOLINT(bugprone-empty-catch)
    } catch (const CutShort&) {   // NOLINT(bugprone-empty-catch)
    }
    return out;
}

void try_http(std::string_view bytes, std::size_t step, bool are_replies) {
    const auto whole = rewritten(bytes, bytes.size(), are_replies);
    promise(rewritten(bytes, step, are_replies) == whole, "how the bytes are cut changes the messages");
    promise(rewritten(whole, step, are_replies) == whole, "what is passed on reads differently");
}

void try_frames(std::string_view bytes, std::size_t step, bool from_client) {
    const auto read = [&](std::string_view frames, std::size_t each) {
        std::string messages;
        std::string unfinished;
        const auto note = [&](std::string_view piece, bool ends) {
            unfinished += piece;
            if (ends) messages += std::exchange(unfinished, {}) + "|";
            return std::string{piece};
        };
        FrameFilter filter{from_client, 8, note,
                           [](std::string_view piece, bool) { return std::string{piece}; }};
        auto out = in_pieces(frames, each, [&](std::string_view piece, bool) { return filter.pass(piece); });
        return std::pair{messages, out};
    };
    std::pair<std::string, std::string> first;
    try {
        first = read(bytes, step);
    } catch (const Malformed&) {
        return;
    }
    promise(read(first.second, 1).first == first.first, "framing anew changes the messages");
}

void try_hosts(std::string_view text) {
    if (const auto host = parse_host(text)) promise(parse_host(*host) == host, "a host has two spellings");
    if (const auto to = parse_authority(text, 1))
        promise(parse_authority(to->to_text(), 2) == to, "a destination has two spellings");
    NetworkRule rule{std::string{text}};
    try {
        check_rules({rule});
        const auto pattern = HostPattern::parse(text);
        promise(RuleSet{{rule}}.knows(pattern.host), "a rule does not cover its own host");
    } catch (const PolicyError&) {  // NOLINT(bugprone-empty-catch)
    }
    rule.host = "a";
    rule.paths = {"/a/"};
    const auto path = text.substr(0, text.find('?'));
    if (!RuleSet{{rule}}.judge_request({"a", 443}, {Protocol::https, "GET", std::string{text}}))
        promise(path.starts_with("/a/") && path.find("/../") == std::string_view::npos,
                "a path leaves its rule");
}

void try_query(std::string_view bytes) {
    if (const auto query = net::parse_query(bytes))
        promise(
            !net::parse_query(query->answer("1234")) && query->answer("1234").starts_with(bytes.substr(0, 2)),
            "an answer is not one");
}

void try_leaks(std::string_view bytes, std::size_t step) {
    static const Patterns patterns{DataLoss{}.detect, {}};
    static const GuardedData guarded{&patterns, {{"", std::string{secret}}}};
    const auto text =
        std::string{bytes.substr(0, bytes.size() / 2)}.append(secret).append(bytes.substr(bytes.size() / 2));
    SecretMasker secret_masker{encodings_of(std::string{secret})};
    SearchMasker masker{guarded};
    const auto without_secret = in_pieces(
        text, step, [&](auto piece, bool ends) { return std::string{secret_masker.pass(piece, ends)}; });
    const auto masked =
        in_pieces(text, step, [&](auto piece, bool ends) { return masker.pass(piece, ends); });
    for (const auto& out : {without_secret, masked})
        promise(out.size() == text.size() && out.find(secret) == std::string::npos, "a secret passes a mask");
    try {
        promise(!Search(guarded, step % 2 == 0 ? Search::Compression::gzip_anywhere
                                               : Search::Compression::zlib_at_start)
                     .add(text, true)
                     .empty(),
                "a secret is not found");
        Search search{guarded, Search::Compression::gzip_anywhere};
        in_pieces(bytes, step * 16,
                  [&](auto piece, bool) { return std::to_string(search.add(piece, true).size()); });
    } catch (const TooCompressed&) {  // NOLINT(bugprone-empty-catch)
    }
}

void try_egress(std::string_view input) {
    if (input.size() < 2) return;
    const std::size_t step = static_cast<unsigned char>(input[1]) + 1;
    const auto bytes = input.substr(2);
    const auto parser = static_cast<unsigned char>(input[0]) % 7;
    if (parser < 2) return try_http(bytes, step, parser == 1);
    if (parser < 4) return try_frames(bytes, step, parser == 2);
    if (parser == 4) return try_hosts(bytes);
    return parser == 5 ? try_query(bytes) : try_leaks(bytes, step);
}

std::vector<std::string> egress_seeds() {
    return {
        "\0\2POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nabGET / HTTP/1.0\r\n\r\n"s,
        "\0\0PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n1\r\nc\r\n0\r\nT: u\r\n\r\n"s,
        "\1\3HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\nHTTP/1.0 404 No\r\n\r\nrest"s,
        "\1\2HTTP/1.1 200\nA : b\r\n c\nContent-Length: 1\nContent-Length: 1\n\nx"s,
        "\1\1HTTP/1.1 204\r\n\r\nHTTP/1.1 200 \r\nContent-Length: 1\r\n\r\nx"s,
        "\2\1\x01\x82keysab\x89\x80keys\x80\xfe\0\x0akeys0123456789"s,
        "\3\0\x82\x7f\0\0\0\0\0\0\0\x0a"s + "0123456789\x88\0"s,
        "\4\0http://*.A.example.:8443"s,
        "\4\0[::ffff:10.0.0.1]:443"s,
        "\4\0/a/%2e./b;c?d"s,
        "\5\0id\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1"s,
        "\6\2abab-secret-ab%61b YWJhYi1zZWNyZXQtYWJhYg== 4111+1111+1111+1111"s,
        "\6\1\x1f\x8b\x08\0\0\0\0\0\0\3\x01\x08\0\xf7\xffYWJhYi1z\0\0\0\0\x08\0\0\0"s};
}

}  // namespace

Target traffic() {
    return {"egress", try_egress, egress_seeds()};
}

}  // namespace agentbox::fuzz
