#include "egress/leaks/scrubber.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include <fmt/core.h>

#include "egress/rules/masking.hpp"
#include "sys/base64.hpp"
#include "sys/text.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t shortest_in_base64 = 6;  // Less would turn up by chance.

std::string escaped(std::string_view value, std::string_view kept, bool in_upper_case) {
    std::string text;
    for (const unsigned char byte : value) {
        const bool is_plain = (byte >= '0' && byte <= '9') ||
                              ((byte | 0x20U) >= 'a' && (byte | 0x20U) <= 'z') ||
                              kept.find(static_cast<char>(byte)) != std::string_view::npos;
        const auto digits = fmt::format("{:02x}", byte);
        text += is_plain ? std::string(1, static_cast<char>(byte))
                         : "%" + (in_upper_case ? sys::uppercase(digits) : digits);
    }
    return text;
}

}  // namespace

std::vector<std::string> spellings_of(const std::string& value) {
    const auto in_json = sys::replace_all(sys::replace_all(value, "\\", "\\\\"), "\"", "\\\"");
    std::set<std::string> all{value,
                              in_json,
                              sys::replace_all(in_json, "/", "\\/"),
                              sys::escape_markup(value),
                              escaped(value, "-._~", true),
                              escaped(value, "-._~", false),
                              escaped(value, "-._~/", true)};
    for (std::size_t lead = 0; lead < 3; ++lead) {  // The letters that no neighbour changes.
        const auto first = ((8 * lead) + 5) / 6;
        const auto core = sys::to_base64(std::string(lead, '\0') + value)
                              .substr(0, 8 * (lead + value.size()) / 6)
                              .substr(first);
        if (core.size() >= shortest_in_base64)
            all.insert({core, sys::replace_all(sys::replace_all(core, "+", "-"), "/", "_")});
    }
    return {all.begin(), all.end()};
}

std::string_view Scrubber::pass(std::string_view piece, bool settles) {
    if (texts_.empty()) return piece;
    const std::string joined = held_.empty() ? "" : held_ + std::string{piece};
    const std::string_view text = held_.empty() ? piece : joined;
    passing_ = text;
    std::fill_n(passing_.begin(), masked_in_held_, mask);
    std::size_t masked_to = masked_in_held_;
    std::size_t free = text.size();
    for (const auto& sought : texts_) {
        for (std::size_t at = 0;
             const void* place = ::memmem(text.data() + at, text.size() - at, sought.data(), sought.size());
             ++at) {
            at = static_cast<const char*>(place) - text.data();
            passing_.replace(at, sought.size(), sought.size(), mask);
            masked_to = std::max(masked_to, at + sought.size());
        }
        for (auto at = text.size() - std::min(text.size(), sought.size() - 1); at < free && !settles; ++at) {
            if (sought.starts_with(text.substr(at))) free = at;
        }
    }
    // A text that lies wholly in the held end is found again. One that only reaches into it is not.
    masked_in_held_ = 0;
    while (free + masked_in_held_ < masked_to && passing_[free + masked_in_held_] == mask) ++masked_in_held_;
    held_ = std::string{text.substr(free)};
    return std::string_view{passing_}.substr(0, free);
}

}  // namespace agentbox::egress
