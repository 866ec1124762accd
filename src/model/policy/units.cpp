#include <agentbox/units.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox {
namespace {

struct Unit {
    std::string_view spellings;  ///< The first is the one that we write.
    std::uint64_t multiplier;
};

constexpr std::array<Unit, 5> size_units{{
    {"TiB t tb ti terabyte terabytes tebibyte tebibytes", 1ULL << 40U},
    {"GiB g gb gi gigabyte gigabytes gibibyte gibibytes", 1ULL << 30U},
    {"MiB m mb mi megabyte megabytes mebibyte mebibytes", 1ULL << 20U},
    {"KiB k kb ki kilobyte kilobytes kibibyte kibibytes", 1ULL << 10U},
    {"B byte bytes", 1},
}};

constexpr std::uint64_t second = std::nano::den;
constexpr std::array<Unit, 7> time_units{{
    {"d day days", 86'400 * second},
    {"h hr hrs hour hours", 3'600 * second},
    {"m min mins minute minutes", 60 * second},
    {"s sec secs second seconds", second},
    {"ms msec millisecond milliseconds", second / 1'000},
    {"us µs microsecond microseconds", 1'000},
    {"ns nanosecond nanoseconds", 1},
}};

constexpr long double largest = 0x1p62L;

std::string normalised(std::string_view text) {
    return sys::lowercase(sys::trim(sys::replace_all(text, "\u00A0", " ")));
}

/// Takes a number and its unit off the front of `text`. `bare` is the multiplier for a final unitless number.
template <std::size_t count>
std::optional<long double> take_quantity(std::string_view& text, const std::array<Unit, count>& units,
                                         std::optional<std::uint64_t> bare) {
    const auto digits = text.substr(0, text.find_first_not_of("0123456789."));
    double number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
    text = sys::trim(text.substr(digits.size()));
    if (text.empty() && bare) return static_cast<long double>(number) * *bare;

    const auto word = text.substr(0, text.find_first_of("0123456789. "));
    text = sys::trim(text.substr(word.size()));
    for (const auto& unit : units) {
        for (const auto spelling : sys::split(unit.spellings, " ")) {
            if (sys::lowercase(spelling) == word) return static_cast<long double>(number) * unit.multiplier;
        }
    }
    return std::nullopt;
}

template <std::size_t count>
std::string spell(std::uint64_t amount, const std::array<Unit, count>& units) {
    const auto unit = std::ranges::find_if(units, [&](const Unit& each) {
        return each.multiplier == 1 || (amount != 0 && amount % each.multiplier == 0);
    });
    return sys::format("{}{}", amount / unit->multiplier, sys::split(unit->spellings, " ").front());
}

}  // namespace

ByteSize parse_size(std::string_view text) {
    const auto plain = normalised(text);
    std::string_view rest = plain;
    const auto bytes = take_quantity(rest, size_units, 1);
    if (!bytes || !rest.empty() || *bytes > largest) {
        throw PolicyError{
            sys::format(R"({} is not a size; write one like "512MiB" or "1.5G")", sys::quoted(text))};
    }
    return {static_cast<std::uint64_t>(std::llround(*bytes))};
}

Duration parse_duration(std::string_view text) {
    const auto plain = normalised(text);
    std::string_view rest = plain;
    auto total = take_quantity(rest, time_units, second);
    while (total && !rest.empty()) {
        const auto more = take_quantity(rest, time_units, std::nullopt);
        total = more ? std::optional{*total + *more} : std::nullopt;
    }
    if (!total || *total > largest) {
        throw PolicyError{
            sys::format(R"({} is not a time; write one like "30s", "500ms" or "2m")", sys::quoted(text))};
    }
    return Duration{std::llround(*total)};
}

std::string to_string(ByteSize size) {
    return spell(size.bytes, size_units);
}

std::string to_string(Duration duration) {
    if (duration.count() == 0) return "0s";
    const auto count = static_cast<std::uint64_t>(duration.count());
    return duration.count() < 0 ? sys::format("-{}", spell(0 - count, time_units)) : spell(count, time_units);
}

}  // namespace agentbox
