#include "model/job/grading.hpp"

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"
#include "model/schema/enum_names.hpp"

namespace agentbox {
namespace jobs {
namespace {

constexpr std::string_view white_space = " \t\r\n\v\f";

std::string_view without_trailing_space(std::string_view text) {
    return text.substr(0, text.find_last_not_of(white_space) + 1);
}

std::string_view take_until(std::string_view& text, std::string_view separators) {
    const auto piece = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    return piece;
}

std::string_view take_line(std::string_view& text) {
    return without_trailing_space(take_until(text, "\n"));
}

std::string_view take_token(std::string_view& text) {
    text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
    return take_until(text, white_space);
}

}  // namespace

bool passes(const Result& result, std::string_view expected, Compare how) {
    if (!result.ok() || !result.out_tail.empty()) return false;
    std::string_view printed = result.out;
    if (how == Compare::exact) return printed == expected;
    const auto take = how == Compare::lines ? take_line : take_token;
    while (!printed.empty() || !expected.empty()) {
        if (take(printed) != take(expected)) return false;
    }
    return true;
}

}  // namespace jobs

Compare parse_compare(std::string_view name) {
    if (const auto way = schema::value_named<Compare>(name)) return *way;
    throw PolicyError{sys::format("compare: unknown way {}; {}", sys::quoted(name),
                                  sys::suggest(name, schema::names_of<Compare>()))};
}

}  // namespace agentbox
