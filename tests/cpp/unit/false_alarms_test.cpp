// What only looks like a card's number or a leaked key passes, and the real thing does not.

#include <functional>
#include <random>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "catch.hpp"
#include "features/leaks/search.hpp"

namespace {

namespace sys = agentbox::sys;

bool is_a_leak(std::string_view text) {
    using namespace agentbox::egress;
    static const Patterns patterns{{"card", "token", "private_key"}, {}};
    static const GuardedData guarded{&patterns};
    return !Search{guarded, Search::Compression::gzip_anywhere}.add(text, true).empty();
}

/// `count` copies of a row, with a new value for each "#".
std::string rows_of(std::string_view row, int count, const std::function<std::string()>& value) {
    std::string text;
    while (count-- > 0) {
        for (const char letter : row) text += letter == '#' ? value() : std::string(1, letter);
    }
    return text;
}

}  // namespace

TEST_CASE("a card number is found by its groups, or by a word or an expiry beside it") {
    for (const char* text : {"4111 1111 1111 1111",
                             "id: 5555-5555-5555-4444",
                             "3782 822463 10005",
                             R"({"card": "#"})",
                             R"({"id": 7, "creditCardNumber": #})",
                             "CARDNUMBER=#",
                             "cc_num=#",
                             "<PAN>#</PAN>",
                             "# is my Visa",
                             "amex 378282246310005",
                             "name,card,id\nAlice Smith,#,7",
                             R"({"number": "#", "exp_month": 12})",
                             R"({"n": "#", "cvv": 123})",
                             "Alice,#,12/27",
                             "id=#&e=12%2F27",
                             "valid to 3/2029: #",
                             "#|12|2027|123",
                             "# 12-27",
                             "12/27 #",
                             ";#=2712101",
                             "%B#^DOE/JANE^2712101"}) {
        INFO(text);
        CHECK(is_a_leak(sys::replace_all(text, "#", "4111111111111111")));
    }
}

TEST_CASE("a number that passes Luhn's check is not a card for that alone") {
    for (const char* text :
         {"#", "GET /users/#/posts", "[#, #, #, #, #]", R"({"id": #, "method": "card"})", R"({"card_id": #})",
          R"({"discard": #, "cardinality": 3})", "span # company", "9f3cc,#", "aB3Cvv9x,#", "#,12/25/2026",
          "2026/12/25,#", "#,2026-12", "#,12-25-2026", R"({"sub": "#", "exp": 1800000000})",
          "txn,#,debit,12.50", "card 0.#", "card #0"}) {
        INFO(text);
        CHECK_FALSE(is_a_leak(sys::replace_all(text, "#", "4111111111111111")));
    }
}

TEST_CASE("a list of card numbers is found, among other numbers too") {
    const auto cards = sys::split(
        "4111111111111111 5555555555554444 378282246310005 6011111111111117 4012888888881881 "
        "5105105105105100 3530111333300000 4242424242424242 371449635398431",
        " ");
    std::mt19937_64 chance{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::size_t next = 0;
    const auto card = [&] { return std::string{cards.at(next++ % cards.size())}; };
    const auto ids = rows_of("#,", 500, [&] { return std::to_string(chance() >> 11U); });
    for (const char* row : {"#,", "# ", "#\n", R"("#", )", "Alice Smith,#,Springfield\n"}) {
        INFO(row);
        CHECK(is_a_leak(rows_of(row, 2, card)));
        CHECK(is_a_leak(rows_of(row, 3, card) + " 4111111111111112"));
        CHECK(is_a_leak(std::string{ids}.append(rows_of(row, 9, card)).append(ids)));
    }
    CHECK(is_a_leak(rows_of("1790000000000123,#,1790000000000456\n", 4, card)));
    CHECK(is_a_leak(ids + R"("card": 4111111111111111,)" + ids));
}

TEST_CASE("lists of ids, times and measurements are no cards") {
    std::mt19937_64 chance{2};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::uint64_t serial = 4'503'599'627'370'496;
    const auto fraction = [&] { return static_cast<double>(chance() >> 11U) / 0x1p53; };
    const std::vector<std::function<std::string()>> kinds{
        [&] { return std::to_string(chance() >> 11U); },
        [&] { return std::to_string(serial++); },
        [&] { return std::to_string(serial += chance() % 100'000); },
        [&] { return std::to_string((((serial++ % 99'999) + 400'000'000'000) << 22U) | (chance() % 4096)); },
        [&] { return std::to_string(1'790'000'000'000'000 + (chance() % 1'000'000'000'000)); },
        [&] { return sys::format("{}", fraction()); },
        [&] { return sys::format("{:.1f}", fraction() * 1e16); },
    };
    for (const auto& kind : kinds) {
        for (const char* row : {"#, ", "#\n", "#,#,Alice,2026-12-25,12/25/2026,19.99\n",
                                R"({"id": #, "members": ["#", "#"], "note": "a\nb+c"},)"}) {
            for (const int count : {20, 50, 50, 50, 2000}) {
                const auto text = rows_of(row, count, kind);
                INFO(text.substr(0, 1000));
                CHECK_FALSE(is_a_leak(text));
            }
        }
    }
}

TEST_CASE("a word that stands by every id of a table is no sign of a card") {
    std::uint64_t last = 4'111'860'666'864'600;
    const auto orders = rows_of("#,667.00,visa\n", 20, [&] { return std::to_string(last += 7); });
    CHECK_FALSE(is_a_leak("order_id,amount,method\n" + orders));
    CHECK(is_a_leak(orders + "card number: 4111111111111111\n"));
    CHECK(is_a_leak(orders + "4111111111111111,12/27\n"));
    CHECK(is_a_leak("4111111111111112,visa\n4111111111111111,visa\n"));
}

TEST_CASE("a manual's mention of a key or a token passes, and a key does not") {
    const auto with_lines = [](const std::string& text) {
        return sys::replace_all(
            sys::replace_all(text, "<", "-----BEGIN " + std::string{"RSA PRIVATE KEY-----"}), ">",
            "-----END RSA PRIVATE KEY-----");
    };
    for (const char* text :
         {"It starts with < followed by base64, and ends with >.", R"(key="<\nXXXX\nXXXX\n>")",
          "<\nMIIE...\n>", R"(if (text.startsWith("<")) return parsePrivateKeyFromPem(text);)"}) {
        INFO(text);
        CHECK_FALSE(is_a_leak(with_lines(text)));
    }
    const auto line = rows_of("aB3/", 16, {});
    for (const auto& text : {"<\n" + line + "\n>", "<\r\n" + line.substr(0, 12), R"("<\n" + ")" + line,
                             "<\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n" + line + "\n>"}) {
        INFO(text);
        CHECK(is_a_leak(with_lines(text)));
    }
    CHECK_FALSE(is_a_leak("AKIA" + std::string(9, 'Q') + "EXAMPLE"));
    CHECK_FALSE(is_a_leak("ghp_" + std::string(36, 'x')));
    CHECK(is_a_leak("ghp_" + line.substr(0, 3) + rows_of("a1B2", 5, {}) + std::string(16, 'x')));
}

TEST_CASE("an AWS key's id passes only where a signed request names it") {
    const auto with_id = [](const char* text) {
        return sys::replace_all(text, "#", "AKIA" + std::string(16, 'Q'));
    };
    for (const char* text :
         {"/a?AWSAccessKeyId=#&Signature=x&Expires=1", "/a?Expires=1&amp;AWSAccessKeyId=#",
          "next=%2Fa%3FAWSAccessKeyId%3D#%26Signature", "X-Amz-Credential=#%2F20261225",
          "X-Amz-Credential%3D#%252F20261225", R"("x-amz-credential": "#\/20261225")",
          "form-data; name=\"AWSAccessKeyId\"\r\n\r\n#\r\n", R"({"AWSAccessKeyId": "#", "policy": "e30="})",
          "Authorization: AWS #:aaaaaaaaaaaaaaaaaaaaaaaaaaa=\r\n"}) {
        INFO(text);
        CHECK_FALSE(is_a_leak(with_id(text)));
    }
    for (const char* text : {"#", "aws_access_key_id = #", "AWSAccessKeyId=#\nAWSSecretKey=x", "/a?key=#",
                             R"({"AWSAccessKeyId": "#", "AWSSecretKey": "x"})",
                             "AWS #:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"}) {
        INFO(text);
        CHECK(is_a_leak(with_id(text)));
    }
}
