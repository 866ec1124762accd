// The fast paths of the data-loss rules agree with the plain ones.

#include <algorithm>
#include <random>

#include "catch.hpp"
#include "features/leaks/byte_scan.hpp"
#include "features/leaks/decoding.hpp"
#include "features/leaks/patterns.hpp"
#include "features/leaks/prefilter.hpp"

using namespace agentbox::egress;

namespace {

char one_of(std::string_view bytes, std::mt19937& chance) {
    return bytes[chance() % bytes.size()];
}

/// The shortest form of each thing that the built-in rules find.
std::vector<std::string> shortest_leaks() {
    std::vector<std::string> leaks{"-----BEGIN PRIVATE KEY-----\nMIIEvQ"};
    const std::vector<std::pair<std::string, std::size_t>> tokens{
        {"AKIA", 16},   {"ASIA", 16},        {"ghp_", 36},      {"ghr_", 36},      {"github_pat_", 60},
        {"glpat-", 20}, {"xoxb-1-", 10},     {"xoxs-123-", 10}, {"rk_live_", 20},  {"sk_live_", 20},
        {"AIzaSy", 33}, {"sk-svcacct-", 32}, {"sk-proj-", 32},  {"sk-admin-", 32}, {"sk-ant-", 32},
        {"sk-", 48},    {"hf_", 34},         {"npm_", 36},      {"pypi-AgE", 50}};
    for (const auto& [prefix, size] : tokens) leaks.push_back(prefix + std::string(size, 'Q'));
    for (std::string card : {"4111 1111 1111 1111", "5555 5555 5555 4444", "2223 0031 2200 3222",
                             "6011 1111 1111 1117", "3530 1113 3330 0000", "3782 822463 10005"}) {
        leaks.push_back(card);
        std::ranges::replace(card, ' ', '-');
        leaks.push_back(card);
        std::erase(card, '-');
        leaks.push_back("card " + card);
    }
    return leaks;
}

std::vector<std::pair<std::uint64_t, std::uint64_t>> found_by(const Patterns& patterns,
                                                              std::string_view text) {
    std::vector<Match> matches;
    patterns.find(text, matches);
    std::vector<std::pair<std::uint64_t, std::uint64_t>> places;
    places.reserve(matches.size());
    for (const auto& match : matches) places.emplace_back(match.begin, match.end);
    return places;
}

}  // namespace

TEST_CASE("the rules find the same with and without the prefilter") {
    const std::vector<std::string> all{"private_key", "token", "card"};
    const Patterns filtered{all, {}};
    const Patterns unfiltered{all, {"a pattern of its own turns the prefilter off"}};
    std::mt19937 chance{7};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (const auto& leak : shortest_leaks()) {
        INFO(leak);
        for (std::size_t round = 0; round < 256; ++round) {
            auto text = std::string(round % 16, '.') + leak + std::string(round / 16, '.');
            REQUIRE_FALSE(found_by(filtered, text).empty());
            text[chance() % text.size()] = one_of("0123456789 -_AZazKSopux\n\x80\xFF", chance);
            INFO(text);
            REQUIRE(found_by(filtered, text) == found_by(unfiltered, text));
        }
    }
}

TEST_CASE("the prefilter says whether a text has one of its patterns, at any offset and of any size") {
    std::mt19937 chance{11};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    const auto word = [&](std::size_t size) {
        std::string text;
        while (text.size() < size) text += one_of("abc", chance);
        return text;
    };
    for (int round = 0; round < 300; ++round) {
        std::vector<std::string> words(1 + (chance() % 12));
        for (auto& each : words) each = word(1 + (round % 6) + (chance() % 8));
        const Prefilter prefilter{{words.begin(), words.end()}};
        for (std::size_t size = 0; size < 40; ++size) {
            const auto text = word(size);
            const bool has_one =
                std::ranges::any_of(words, [&](const auto& each) { return has(text, each); });
            // A false alarm is allowed only after more candidates than a short text has.
            if (has_one || size < 16) REQUIRE(prefilter.may_match(text) == has_one);
        }
    }
}

TEST_CASE("near misses before a match do not hide it from the prefilter") {
    const Prefilter prefilter{{R"(key-\d{8})"}};
    for (const std::size_t gap : {0, 100}) {
        std::string text;
        for (int count = 0; count < 500; ++count) text += "key-1234567." + std::string(gap, ' ');
        if (gap > 0) CHECK_FALSE(prefilter.may_match(text));
        CHECK(prefilter.may_match(text + "key-12345678"));
    }
}

TEST_CASE("the prefilter refuses syntax that it would misread") {
    for (const char* pattern :
         {"", "a|b", "ab?", "ab*", "a.", "(a)", "[^a]", "[a", "a{1,2}", "a{", R"(\s)", "a+b|c"})
        CHECK_THROWS_AS(Prefilter{{pattern}}, std::invalid_argument);
}

TEST_CASE("a scan of 16 bytes at a time stops where one of single bytes does") {
    const auto is_sought = [](auto byte) { return byte > '~'; };
    std::mt19937 chance{13};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (std::size_t size = 0; size < 100; ++size) {
        std::string text(size, '~');
        for (auto& byte : text) byte = chance() % 24 == 0 ? one_of("\x7F\xFF", chance) : byte;
        for (std::size_t at = 0; at <= size; ++at) {
            REQUIRE(scan_forward(text, at, is_sought) == std::min(text.find_first_not_of('~', at), size));
            REQUIRE(scan_back(text, at, is_sought) == text.substr(0, at).find_last_not_of('~') + 1);
        }
    }
}

TEST_CASE("a run of base64 is decoded at any offset if it is long enough, and only then") {
    for (std::size_t shortest = 1; shortest <= 16; ++shortest) {
        const std::string run(((4 * shortest) + 2) / 3, 'A');
        for (std::size_t offset = 0; offset < 40; ++offset) {
            const std::string gap(offset, '.');
            const auto decoded = decode_base64(run, shortest, nullptr);
            REQUIRE(decoded.starts_with(std::string(shortest, '\0')));
            REQUIRE(decode_base64(gap + run, shortest, nullptr) == decoded);
            REQUIRE(decode_base64(run.substr(1).append(gap).append(".").append(run), shortest, nullptr) ==
                    decoded);
        }
    }
}

TEST_CASE("a run with an escape is decoded at any offset among runs that are too short") {
    for (const std::size_t shortest : {6, 14, 15, 16}) {
        const std::string letters(shortest - 3, 'a');
        for (std::size_t round = 0; round < 1600; ++round) {
            std::string text = "%41";
            text.append(1 + (round % 40), '\0').append("%42").append(letters).append(round / 40, '\0');
            REQUIRE(decode_escapes(text, shortest, nullptr) == "B" + letters + "\n");
        }
    }
}
