#include <random>

#include "catch.hpp"
#include "egress/leaks/search_masker.hpp"
#include "egress/proxy/sieve.hpp"
#include "sys/base64.hpp"
#include "sys/text.hpp"

using namespace agentbox;
using namespace agentbox::egress;

TEST_CASE("no byte of a match leaves, wherever it lies and however the stream is cut") {
    const Patterns patterns{DataLoss{}.detect, {}};
    const Guarded guarded{&patterns, {{"own", "ZZZZZZZZ"}}};
    std::mt19937 chance{3};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int round = 0; round < 300; ++round) {
        std::string match = round % 2 == 0 ? "ZZZZZZZZ" : "4111111111111111";
        if (round % 3 == 0) match = sys::to_base64(match);
        const std::size_t step = std::size_t{1} << (6 + (chance() % 11));
        const auto text = std::string((std::size_t{1} << 16U) - 40 + (chance() % 48), ' ') + match +
                          std::string(80'000, ' ');
        Sieve sieve{guarded};
        SearchMasker masker{guarded};
        std::string left;
        std::string masked;
        const auto send = [&] {
            for (std::size_t at = 0; at < text.size(); at += step)
                left += sieve.pass(text.substr(at, step), at + step >= text.size());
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

TEST_CASE("a longer number is no card, even where a piece ends inside it") {
    const Patterns patterns{{"card"}, {}};
    const Guarded guarded{&patterns};
    Search search{guarded, Search::Packing::ignored};
    CHECK(search.add(std::string(70'000, ' ') + "4111111111111111", false).empty());
    CHECK(search.add("7 4111111111111112 0.4111111111111111", true).empty());
    CHECK(search.add(" 1000 4111 1111 1111 1111, 4111 1111 1111 1111 1000", true).empty());
    CHECK(search.add(" 378282246310005 No.4111111111111111 card4111111111111111", true).size() == 3);
}
