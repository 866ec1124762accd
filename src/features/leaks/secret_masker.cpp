#include "features/leaks/secret_masker.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include <nlohmann/json.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/masking/redaction.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t shortest_in_base64 = 6;  // A shorter text would match by chance.

constexpr std::size_t shortest_part = 12;

constexpr std::string_view letters_and_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

/// Escapes a value. `spell` gets each byte that is not a letter or digit, and returns "" to leave it as it
/// is.
template <class Speller>
std::string escaped(std::string_view value, Speller spell) {
    std::string text;
    for (const char byte : value) {
        const auto spelling = letters_and_digits.find(byte) == std::string_view::npos
                                  ? spell(static_cast<unsigned char>(byte))
                                  : "";
        text += spelling.empty() ? std::string(1, byte) : spelling;
    }
    return text;
}

bool is_among(unsigned char byte, std::string_view bytes) {
    return bytes.find(static_cast<char>(byte)) != std::string_view::npos;
}

void add_for_urls(const std::string& value, std::set<std::string>& all) {
    for (const std::string_view kept : {"-._~", "-._~/", "-._~!*'()"}) {
        all.insert(escaped(value, [&](unsigned char byte) {
            return is_among(byte, kept) ? "" : sys::format("%{:02X}", byte);
        }));
        all.insert(escaped(value, [&](unsigned char byte) {
            return is_among(byte, kept) ? "" : sys::format("%{:02x}", byte);
        }));
    }
}

/// JSON encoders differ in which punctuation they write as \uXXXX.
void add_for_json(const std::string& value, std::set<std::string>& all) {
    const auto with = [&](std::string_view slashed, std::string_view numbered, bool in_upper_case) {
        return escaped(value, [&](unsigned char byte) {
            if (is_among(byte, numbered))
                return in_upper_case ? sys::format("\\u{:04X}", byte) : sys::format("\\u{:04x}", byte);
            return is_among(byte, slashed) ? sys::format("\\{}", static_cast<char>(byte)) : "";
        });
    };
    all.insert({with("\"\\", "", false), with("\"\\/", "", false), with("\"\\", "<>&", false),
                with("\"\\", "<>&='", false), with("\\", "<>&+'\"`", true)});
    if (!sys::is_utf8(value)) return;
    const auto in_ascii = nlohmann::json(value).dump(-1, ' ', true);
    all.insert(in_ascii.substr(1, in_ascii.size() - 2));
}

void add_for_markup(const std::string& value, std::set<std::string>& all) {
    const auto plain =
        sys::replace_all(sys::replace_all(sys::replace_all(value, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
    for (const char* quote : {"\"", "&quot;", "&#34;"}) {
        for (const char* apostrophe : {"'", "&#39;", "&#x27;", "&#039;"})
            all.insert(sys::replace_all(sys::replace_all(plain, "\"", quote), "'", apostrophe));
    }
}

}  // namespace

std::vector<std::string> encodings_of(const std::string& value) {
    std::set<std::string> all{value};
    add_for_urls(value, all);
    add_for_json(value, all);
    add_for_markup(value, all);
    // Long runs of letters and digits are the same under any escaping.
    for (std::size_t end = 0; end < value.size();) {
        const auto begin = std::min(value.find_first_of(letters_and_digits, end), value.size());
        end = std::min(value.find_first_not_of(letters_and_digits, begin), value.size());
        if (end - begin >= shortest_part) all.insert(value.substr(begin, end - begin));
    }
    // For each alignment, the part of the value's base64 that does not depend on the bytes around it.
    for (std::size_t lead = 0; lead < 3; ++lead) {
        const auto first = ((8 * lead) + 5) / 6;
        const auto core = sys::to_base64(std::string(lead, '\0') + value)
                              .substr(0, 8 * (lead + value.size()) / 6)
                              .substr(first);
        if (core.size() >= shortest_in_base64)
            all.insert({core, sys::replace_all(sys::replace_all(core, "+", "-"), "/", "_")});
    }
    return {all.begin(), all.end()};
}

std::string_view SecretMasker::pass(std::string_view piece, bool flushes) {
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
        for (auto at = text.size() - std::min(text.size(), sought.size() - 1); at < free && !flushes; ++at) {
            if (sought.starts_with(text.substr(at))) free = at;
        }
    }
    // A match that is wholly in the held bytes will be found again. One that only ends in them will not, so
    // its masked length is remembered.
    masked_in_held_ = 0;
    while (free + masked_in_held_ < masked_to && passing_[free + masked_in_held_] == mask) ++masked_in_held_;
    held_ = std::string{text.substr(free)};
    return std::string_view{passing_}.substr(0, free);
}

}  // namespace agentbox::egress
