#include "fixtures.hpp"

using namespace agentbox;
using namespace std::chrono_literals;

static_assert(kibibytes(1).bytes == 1024 && mebibytes(1) == kibibytes(1024) &&
              gibibytes(8).bytes == 1ULL << 33U);
static_assert(kibibytes(1023) < mebibytes(1));

TEST_CASE("every unit of size is a power of 1,024") {
    CHECK(parse_size("512MiB") == mebibytes(512));
    CHECK(parse_size("256 mb") == mebibytes(256));
    CHECK(parse_size("1.5G") == mebibytes(1536));
    CHECK(parse_size("1000").bytes == 1000);
}

TEST_CASE("a time is in seconds unless it has units") {
    CHECK(parse_duration("500ms") == 500ms);
    CHECK(parse_duration("2 min") == 2min);
    CHECK(parse_duration("1m30s") == 90s);
    CHECK(parse_duration("0.25") == 250ms);
}

TEST_CASE("text that is no size or time is refused, as is one that would overflow") {
    for (const auto* text : {"", "lots", "-1", "1 parsec", "nan", "99999999999999999999999"}) {
        INFO(text);
        CHECK_THROWS_AS(parse_size(text), PolicyError);
        CHECK_THROWS_AS(parse_duration(text), PolicyError);
    }
}

TEST_CASE("sizes and times are spelled briefly, and read back exactly") {
    CHECK(to_string(mebibytes(1024)) == "1GiB");
    CHECK(to_string(Duration{500ms}) == "500ms");
    for (const auto size : {ByteSize{1}, ByteSize{1025}, mebibytes(1536), ByteSize{(1ULL << 40U) + 1}})
        CHECK(parse_size(to_string(size)) == size);
    for (const Duration time : std::vector<Duration>{1ns, 1001us, 90s, 36h, bounds::time - 1ms})
        CHECK(parse_duration(to_string(time)) == time);
}
