#include <random>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "catch.hpp"
#include "features/leaks/search.hpp"
#include "helpers/proxy/http/reader.hpp"
#include "helpers/proxy/leak_filter.hpp"

using namespace agentbox;
using namespace agentbox::egress;

TEST_CASE("no byte of a match leaves, wherever it lies and however the stream is cut") {
    const Patterns patterns{DataLoss{}.detect, {}};
    const GuardedData guarded{&patterns, {{"own", "ZZZZZZZZ"}}};
    std::mt19937 chance{3};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int round = 0; round < 300; ++round) {
        std::string match = round % 2 == 0 ? "ZZZZZZZZ" : "4111-1111-1111-1111";
        if (round % 3 == 0) match = sys::to_base64(match);
        const std::size_t step = std::size_t{1} << (6 + (chance() % 11));
        const auto text = std::string((std::size_t{1} << 16U) - 40 + (chance() % 48), ' ') + match +
                          std::string(80'000, ' ');
        LeakFilter leak_filter{guarded};
        SearchMasker masker{guarded};
        std::string left;
        std::string masked;
        const auto send = [&] {
            for (std::size_t at = 0; at < text.size(); at += step)
                left += leak_filter.pass(text.substr(at, step), at + step >= text.size());
        };
        for (std::size_t at = 0; at < text.size(); at += step)
            masked += masker.pass(text.substr(at, step), at + step >= text.size());
        INFO(round);
        REQUIRE_THROWS_AS(send(), Refused);
        REQUIRE(sys::trim(left).empty());
        REQUIRE(masked.size() == text.size());
        REQUIRE(masked.find_first_not_of(" *=") == std::string::npos);
    }
}

TEST_CASE("what follows a number decides whether it is a card, even where a piece ends between them") {
    const Patterns patterns{{"card"}, {}};
    const GuardedData guarded{&patterns};
    Search search{guarded, Search::Compression::ignored};
    CHECK(search.add(std::string(70'000, ' ') + "card 4111111111111111", false).empty());
    CHECK(search.add("7 card 4111111111111112 card 0.4111111111111111", true).empty());
    CHECK(search.add(" 1000 4111 1111 1111 1111, 4111 1111 1111 1111 1000", true).empty());
    CHECK(search.add(std::string(70'000, ' ') + "4111111111111111 is the number of my", false).empty());
    CHECK(search.add(" card", true).size() == 1);
}

TEST_CASE("an aws-chunked body leaves unchanged, but no byte of a match that lies across its chunks") {
    const GuardedData guarded{nullptr, {{"own", "ZZZZZZZZ"}}};
    const Head head{.fields = {{"Content-Encoding", "aws-chunked"}}};
    std::mt19937 chance{5};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int round = 0; round < 60; ++round) {
        const bool leaks = round % 2 == 0;
        const std::size_t chunk_size = 100 + (chance() % 20'000);
        const std::size_t step = 1 + (chance() % 9000);
        std::string data(200'000, ' ');
        if (leaks) data.replace(((1 + (chance() % 9)) * chunk_size) - 4, 8, "ZZZZZZZZ");
        std::string body;
        for (std::size_t at = 0; at < data.size(); at += chunk_size) {
            const auto chunk = data.substr(at, chunk_size);
            body += sys::format("{:x};chunk-signature=00ff\r\n{}\r\n", chunk.size(), chunk);
        }
        body += "0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n";
        BodyFilter filter{guarded, head};
        std::string left;
        const auto send = [&] {
            for (std::size_t at = 0; at < body.size(); at += step)
                left += filter.pass(body.substr(at, step), at + step >= body.size());
        };
        INFO(round);
        if (leaks) {
            REQUIRE_THROWS_AS(send(), Refused);
            REQUIRE_FALSE(has(left, "Z"));
        } else {
            send();
            REQUIRE((left == body));
        }
    }
}

TEST_CASE("the lines of an aws-chunked body are checked too") {
    const GuardedData guarded{nullptr, {{"own", "ZZZZZZZZ"}}};
    const Head head{.fields = {{"X-Amz-Content-Sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}}};
    for (const char* body : {"1;a=ZZZZZZZZ\r\nx\r\n0\r\n\r\n", "0\r\nx-amz-a:ZZZZZZZZ\r\n\r\n"})
        CHECK_THROWS_AS(BodyFilter(guarded, head).pass(body, true), Refused);
    std::string tiny_chunks;
    for (int count = 0; count < 20'000; ++count) tiny_chunks += "1\r\nx\r\n";
    for (const std::string& body :
         std::vector<std::string>{"x\r\n", "1\r\nxy\r\n0\r\n\r\n", "5\r\nx", "0\r\nx",
                                  "10000000000000000\r\n", std::string(5000, '0'), tiny_chunks + "0\r\n\r\n"})
        CHECK_THROWS_AS(BodyFilter(guarded, head).pass(body, true), Malformed);
}
