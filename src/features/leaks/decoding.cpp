#include "features/leaks/decoding.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include <boost/locale/encoding_utf.hpp>

#include "features/leaks/byte_scan.hpp"
#include "model/egress/destination.hpp"

namespace agentbox::egress {
namespace {

constexpr std::uint8_t passed_over = 64;
constexpr std::uint8_t foreign = 128;  // No other value has this bit.

constexpr auto base64_values = [] {
    constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::array<std::uint8_t, 256> values{};
    values.fill(foreign);
    for (std::size_t value = 0; value < alphabet.size(); ++value) values.at(alphabet[value]) = value;
    values['-'] = values['+'];
    values['_'] = values['/'];
    values['\r'] = values['\n'] = values['\\'] = passed_over;
    return values;
}();

std::uint8_t value_of(char letter) {
    return base64_values[static_cast<unsigned char>(letter)];
}

/// Calls `visit(begin, end)` for each long enough run of bytes that base64 can have. Such a run covers one of
/// the evenly spaced probes. Few probes pass, so the branch on them is well predicted.
template <class Visitor>
void for_each_base64_run(std::string_view text, std::size_t shortest_run, Visitor visit) {
    constexpr std::size_t probe = 8;
    const auto passes = [&](std::size_t at) {
        if (shortest_run < probe) return value_of(text[at]) != foreign;
        unsigned values = 0;
#pragma GCC unroll 8
        for (const char letter : std::span<const char, probe>{text.data() + at, probe})
            values |= value_of(letter);
        return (values & foreign) == 0;
    };
    const std::size_t width = shortest_run < probe ? 1 : probe;
    for (std::size_t at = 0; at + width <= text.size(); at += shortest_run - width + 1) {
        if (!passes(at)) continue;
        auto begin = at;
        auto end = at + width;
        while (begin > 0 && value_of(text[begin - 1]) != foreign) --begin;
        while (end < text.size() && value_of(text[end]) != foreign) ++end;
        if (end - begin >= shortest_run) visit(begin, end);
        at = end;
    }
}

class Decoded {
public:
    explicit Decoded(Origins* origins) : origins_{origins} {}

    void add(char byte, std::size_t origin) {
        bytes_ += byte;
        if (origins_ != nullptr) origins_->push_back(origin);
    }

    /// Adds bytes that stand for themselves.
    void copy(std::string_view bytes, std::size_t origin) {
        bytes_ += bytes;
        if (origins_ == nullptr) return;
        for (std::size_t index = 0; index < bytes.size(); ++index) origins_->push_back(origin + index);
    }

    /// Adds the bytes that base64's six-bit values stand for. `offsets` is read only if origins are wanted.
    void pack(std::span<const std::uint8_t> values, const std::size_t* offsets) {
        const auto size = values.size() * 3 / 4;
        bytes_.resize(bytes_.size() + size);
        char* out = bytes_.data() + bytes_.size() - size;
        for (; values.size() >= 4; values = values.subspan(4)) {
            const unsigned bits = (values[0] << 18U) | (values[1] << 12U) | (values[2] << 6U) | values[3];
            *out++ = static_cast<char>(bits >> 16U);
            *out++ = static_cast<char>(bits >> 8U);
            *out++ = static_cast<char>(bits);
        }
        if (values.size() >= 2) *out++ = static_cast<char>((values[0] << 2U) | (values[1] >> 4U));
        if (values.size() == 3) *out = static_cast<char>((values[1] << 4U) | (values[2] >> 2U));
        if (origins_ == nullptr) return;
        for (std::size_t index = 0; index < size; ++index) origins_->push_back(offsets[index * 4 / 3]);
    }

    std::string finish(std::size_t end) {
        if (origins_ != nullptr) origins_->push_back(end);
        return std::move(bytes_);
    }

private:
    std::string bytes_;
    Origins* origins_;
};

std::optional<unsigned> hex_at(std::string_view text, std::size_t digits) {
    unsigned value = 0;
    if (text.size() < 2 + digits ||
        std::from_chars(&text[2], &text[2] + digits, value, 16).ptr != &text[2] + digits)
        return std::nullopt;
    return value;
}

// These decode the escape at the start of `text`, which is at offset `at` of the whole, and return its size.

std::size_t decode_backslash(std::string_view text, std::size_t at, Decoded& decoded) {
    const char letter = text.size() > 1 ? text[1] : '\\';
    if (const auto byte = letter == 'x' ? hex_at(text, 2) : std::nullopt) {
        decoded.add(static_cast<char>(*byte), at);
        return 4;
    }
    if (const auto unit = letter == 'u' ? hex_at(text, 4) : std::nullopt) {
        std::u16string units{static_cast<char16_t>(*unit)};
        const auto next = text.substr(6).starts_with("\\u") ? hex_at(text.substr(6), 4).value_or(0) : 0;
        if (*unit >> 10U == 0x36 && next >> 10U == 0x37) units += static_cast<char16_t>(next);  // Surrogates.
        for (const char byte : boost::locale::conv::utf_to_utf<char>(units)) decoded.add(byte, at);
        return 6 * units.size();
    }
    const auto control = std::string_view{"nrt"}.find(letter);
    decoded.add(control == std::string_view::npos ? letter : "\n\r\t"[control], at);
    return std::min<std::size_t>(text.size(), 2);
}

std::size_t decode_url_escape(std::string_view text, std::size_t at, Decoded& decoded) {
    const auto byte = leading_escape(text);
    decoded.add(byte.value_or(text.front() == '+' ? ' ' : '%'), at);
    return byte ? 3 : 1;
}

/// A run of this size covers a whole block of eight bytes, wherever the blocks start.
constexpr std::size_t long_run = 15;

/// Returns an offset before which no long run starts, of those after `from`.
template <class Test>
std::size_t skip_short_runs(std::string_view text, std::size_t from, Test ends_run) {
    auto at = from;
    for (; at + sizeof(ByteVector) <= text.size(); at += sizeof(ByteVector)) {
        const auto ends = sought_bits(text.data() + at, ends_run);
        if ((ends & 0xFFU) == 0 || (ends >> 8U) == 0) break;
    }
    return std::max(from, scan_back(text, at, ends_run));
}

/// Decodes each long enough run of printable bytes that has `mark` in it.
void decode_runs_with(char mark, std::string_view text, std::size_t shortest, Decoded& decoded) {
    const unsigned char highest = mark == '\\' ? 0xFF : '~';
    const auto ends_run = [highest](auto byte) { return (byte < ' ') | (byte > highest); };
    const unsigned char first = mark;
    const unsigned char second = mark == '+' ? '%' : mark;
    const auto may_escape = [first, second](auto byte) { return (byte == first) | (byte == second); };
    for (auto found = text.find(mark); found != std::string_view::npos;) {
        const auto begin = scan_back(text, found, ends_run);
        const auto end = scan_forward(text, found, ends_run);
        const bool is_short = end - begin < shortest;
        // Binary data has many marks, but few long runs of ASCII.
        const bool skips = is_short && mark != '\\' && shortest >= long_run;
        found = text.find(mark, skips ? skip_short_runs(text, end, ends_run) : end);
        if (is_short) continue;
        const auto up_to_end = text.substr(0, end);
        for (auto at = begin; at < end;) {
            if (may_escape(static_cast<unsigned char>(text[at]))) {
                const auto rest = up_to_end.substr(at);
                at +=
                    mark == '\\' ? decode_backslash(rest, at, decoded) : decode_url_escape(rest, at, decoded);
            } else {
                const auto plain = std::exchange(at, scan_forward(up_to_end, at, may_escape));
                decoded.copy(text.substr(plain, at - plain), plain);
            }
        }
        decoded.add('\n', end);
    }
}

}  // namespace

std::string decode_escapes(std::string_view text, std::size_t shortest, Origins* origins) {
    Decoded decoded{origins};
    for (const char mark : {'%', '+', '\\'}) decode_runs_with(mark, text, shortest, decoded);
    return decoded.finish(text.size());
}

std::string decode_base64(std::string_view text, std::size_t shortest, Origins* origins) {
    Decoded decoded{origins};
    std::vector<std::uint8_t> values;
    Origins offsets;
    for_each_base64_run(text, ((4 * shortest) + 2) / 3, [&](std::size_t begin, std::size_t end) {
        values.resize(std::max(values.size(), end - begin));
        if (origins != nullptr) offsets.resize(values.size());
        std::size_t count = 0;
        for (auto at = begin; at < end; ++at) {
            const auto value = value_of(text[at]);
            if (value != passed_over) {
                if (origins != nullptr) offsets[count] = at;
                values[count++] = value;
            } else if (text[at] == '\\' && at + 1 < end && (text[at + 1] == 'n' || text[at + 1] == 'r')) {
                ++at;  // A line end that is escaped, as in JSON.
            }
        }
        for (std::size_t alignment = 0; alignment < 4; ++alignment) {
            const auto skipped = std::min(alignment, count);
            decoded.pack(std::span{values}.subspan(skipped, count - skipped),
                         origins != nullptr ? offsets.data() + skipped : nullptr);
            decoded.add('\n', end);
        }
    });
    return decoded.finish(text.size());
}

}  // namespace agentbox::egress
