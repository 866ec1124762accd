#include <random>

#include <agentbox/error.hpp>
#include <agentbox/units.hpp>

#include "base/sys/text.hpp"
#include "catch.hpp"
#include "features/languages/source_inspection.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

TEST_CASE("sizes are powers of 1,024 however they are spelled") {
    for (const char* text :
         {"256MiB", "256 mb", "256M", "256Mi", " 256 MB ", "0.25G", "262144k", "268435456"}) {
        INFO(text);
        CHECK(parse_size(text).bytes == mebibytes(256).bytes);
    }
    for (const char* text :
         {"", "MB", "-1M", "1,5G", "1.2.3G", "1 G B", "1e3", "nan", "5 parsecs", "9999999999T"}) {
        INFO(text);
        CHECK_THROWS_AS(parse_size(text), PolicyError);
    }
}

TEST_CASE("a bare time is seconds, and parts add up") {
    for (const char* text : {"90", "90s", "90 Seconds", "1.5m", "1m30s", "1 min 30 sec", "90000ms"}) {
        INFO(text);
        CHECK(parse_duration(text) == 90s);
    }
    for (const char* text : {"", "s", "-1s", "1m30", "1:30", "5 MiB", "9999999999d"}) {
        INFO(text);
        CHECK_THROWS_AS(parse_duration(text), PolicyError);
    }
}

TEST_CASE("sizes and times read back as they were written") {
    std::mt19937_64 random{1};
    for (int round = 0; round < 2000; ++round) {
        const ByteSize size{(random() % 100'000) << (random() % 30)};
        const Duration time =
            std::chrono::microseconds{random() % 100'000} * (random() % 2 == 0 ? 1 : 1'000'000);
        REQUIRE(parse_size(to_string(size)).bytes == size.bytes);
        REQUIRE(parse_duration(to_string(time)) == time);
    }
}

TEST_CASE("any bytes become valid text with no control characters") {
    std::mt19937 random{2};
    for (int round = 0; round < 5000; ++round) {
        std::string bytes(random() % 8, '\0');
        for (char& byte : bytes) byte = static_cast<char>(random());
        REQUIRE(sys::is_utf8(sys::to_valid_utf8(bytes)));
        REQUIRE((sys::to_valid_utf8(bytes) == bytes) == sys::is_utf8(bytes));
        REQUIRE(sys::is_utf8(sys::escape_controls(bytes)));
    }
    CHECK(sys::to_valid_utf8("\xED\xA0\x80|\xE2\x82|\xC0\xAF") == "���|�|��");
    CHECK(sys::escape_controls("é\x1B[2J\n\xC2\x9B") == R"(é\x1b[2J\x0a\xc2\x9b)");
}

TEST_CASE("text is read as editors save it") {
    using namespace std::string_view_literals;
    CHECK(sys::plain_text("\xEF\xBB\xBFx\r\ny\r") == "x\ny\r");
    CHECK(sys::plain_text("\xFF\xFE\xE9\0\r\0\n\0\xAC\x20\x3D\xD8\x00\xDE"sv) == "é\n€😀");
    CHECK(sys::plain_text("\xFE\xFF\0x"sv) == "x");
    CHECK_THROWS_AS(sys::plain_text("\xFF\xFEx\0y"sv), PolicyError);
    CHECK_THROWS_AS(sys::plain_text("\xFF\xFE\x3D\xD8x\0"sv), PolicyError);
}

TEST_CASE("base64 is written with padding, and read with or without it") {
    for (const auto& [bytes, text] : {std::pair<std::string, std::string>{"", ""},
                                      {"f", "Zg=="},
                                      {"fo", "Zm8="},
                                      {"foo", "Zm9v"},
                                      {"\xFB\xFF\xFE\xFF", "+//+/w=="}}) {
        CHECK(sys::to_base64(bytes) == text);
        CHECK(sys::from_base64(text) == bytes);
        CHECK(sys::from_base64(text.substr(0, text.find('=')) + " Zm9v") == bytes);
    }
}

TEST_CASE("Java's file and main class come from its code, not its comments or strings") {
    const auto names = languages::find_java_names(R"(
        package a.b; // public class Comment
        /* class Other { void main( */
        class Runner { static String s = "} public class Text {\""; public static void main(String[] a) {} }
        @Deprecated public final class Solution { public class Inner {} char c = '}'; })");
    CHECK(names.file_class == "Solution");
    CHECK(names.main_class == "a.b.Runner");
    CHECK(languages::find_java_names("public class ../../x {").file_class == "Main");
}
