#include "features/leaks/decoding.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <new>

#include <boost/locale/encoding_utf.hpp>

#include "model/egress/destination.hpp"

namespace agentbox::egress {
namespace {

constexpr int either_header = MAX_WBITS + 32;
constexpr std::size_t piece_size = std::size_t{64} * 1024;

void release(z_stream* stream) {
    ::inflateEnd(stream);
    delete stream;
}

}  // namespace

Inflater::Inflater() : stream_{new z_stream{}, release} {
    if (::inflateInit2(stream_.get(), either_header) != Z_OK) throw std::bad_alloc{};
}

Inflater::State Inflater::inflate(std::string_view& compressed,
                                  const std::function<void(std::string_view)>& take) {
    const std::unique_ptr<char[]> piece{new char[piece_size]};
    stream_->next_in = reinterpret_cast<const Bytef*>(compressed.data());
    stream_->avail_in = compressed.size();
    while (true) {
        stream_->next_out = reinterpret_cast<Bytef*>(piece.get());
        stream_->avail_out = piece_size;
        const int code = ::inflate(stream_.get(), Z_SYNC_FLUSH);
        compressed.remove_prefix(compressed.size() - stream_->avail_in);
        if (stream_->avail_out < piece_size) take({piece.get(), piece_size - stream_->avail_out});
        if (code == Z_STREAM_END) return State::ended;
        if (code != Z_OK && code != Z_BUF_ERROR) return State::failed;
        if (stream_->avail_out > 0) return State::going;
    }
}

namespace {

constexpr std::uint8_t passed_over = 64;
constexpr std::uint8_t foreign = 65;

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

/// Calls `visit(begin, end)` for each long enough run of bytes that `belongs` accepts. It skips ahead and
/// checks backwards, so most bytes are never read.
template <class Belongs, class Visitor>
void for_each_run(std::string_view text, std::size_t shortest_run, Belongs belongs, Visitor visit) {
    for (std::size_t begin = 0; begin + shortest_run <= text.size();) {
        auto end = begin + shortest_run;
        auto first = end;
        while (first > begin && belongs(text[first - 1])) --first;
        if (first == begin) {
            while (end < text.size() && belongs(text[end])) ++end;
            visit(begin, end);
        }
        begin = first == begin ? end : first;
    }
}

class Decoded {
public:
    explicit Decoded(Origins* origins) : origins_{origins} {}

    void add(char byte, std::size_t origin) {
        bytes_ += byte;
        if (origins_ != nullptr) origins_->push_back(origin);
    }

    std::string finish(std::size_t end) {
        if (origins_ != nullptr) origins_->push_back(end);
        return std::move(bytes_);
    }

private:
    std::string bytes_;
    Origins* origins_;
};

/// The bytes that an escape at the start of a text stands for, and its own size.
struct Escape {
    std::string bytes;
    std::size_t size = 1;
};

std::optional<unsigned> hex_at(std::string_view text, std::size_t digits) {
    unsigned value = 0;
    if (text.size() < 2 + digits ||
        std::from_chars(&text[2], &text[2] + digits, value, 16).ptr != &text[2] + digits)
        return std::nullopt;
    return value;
}

Escape read_backslash(std::string_view text) {
    const char letter = text.size() > 1 ? text[1] : '\\';
    if (const auto byte = letter == 'x' ? hex_at(text, 2) : std::nullopt)
        return {std::string(1, static_cast<char>(*byte)), 4};
    if (const auto unit = letter == 'u' ? hex_at(text, 4) : std::nullopt) {
        std::u16string units{static_cast<char16_t>(*unit)};
        const auto next = text.substr(6).starts_with("\\u") ? hex_at(text.substr(6), 4).value_or(0) : 0;
        if (*unit >> 10U == 0x36 && next >> 10U == 0x37) units += static_cast<char16_t>(next);  // Surrogates.
        return {boost::locale::conv::utf_to_utf<char>(units), 6 * units.size()};
    }
    const auto control = std::string_view{"nrt"}.find(letter);
    return {std::string(1, control == std::string_view::npos ? letter : "\n\r\t"[control]),
            std::min<std::size_t>(text.size(), 2)};
}

Escape read_escape(std::string_view text, char mark) {
    if (text.front() == '\\' && mark == '\\') return read_backslash(text);
    if (const auto byte = mark == '\\' ? std::nullopt : leading_escape(text))
        return {std::string(1, *byte), 3};
    return {std::string(1, text.front() == '+' && mark == '+' ? ' ' : text.front())};
}

}  // namespace

std::string decode_escapes(std::string_view text, std::size_t shortest, Origins* origins) {
    Decoded decoded{origins};
    for (const char mark : {'%', '+', '\\'}) {
        const auto belongs = [mark](unsigned char letter) {
            return letter >= ' ' && (letter < 0x7F || mark == '\\');
        };
        for (auto found = text.find(mark); found != std::string_view::npos;) {
            auto begin = found;
            auto end = found;
            while (begin > 0 && belongs(text[begin - 1])) --begin;
            while (end < text.size() && belongs(text[end])) ++end;
            found = text.find(mark, end);
            if (end - begin < shortest) continue;
            for (auto at = begin; at < end;) {
                if (text[at] != mark && text[at] != '%') {
                    decoded.add(text[at], at);
                    ++at;
                    continue;
                }
                const auto [bytes, size] = read_escape(text.substr(at, end - at), mark);
                for (const char byte : bytes) decoded.add(byte, at);
                at += size;
            }
            decoded.add('\n', end);
        }
    }
    return decoded.finish(text.size());
}

std::string decode_base64(std::string_view text, std::size_t shortest, Origins* origins) {
    Decoded decoded{origins};
    const auto decode_run = [&](std::size_t begin, std::size_t end, int skipped) {
        unsigned bits = 0;
        unsigned count = 0;
        for (auto at = begin, last = begin; at < end; ++at) {
            const auto value = value_of(text[at]);
            // Skip a line end that is escaped, as in JSON.
            if (text[at] == '\\' && at + 1 < end && (text[at + 1] == 'n' || text[at + 1] == 'r')) ++at;
            if (value == passed_over || skipped-- > 0) continue;
            bits = (bits << 6U) | value;
            count += 6;
            if (count >= 8) {
                count -= 8;
                decoded.add(static_cast<char>(bits >> count), last);
            }
            last = at;
        }
        decoded.add('\n', end);
    };
    for_each_run(
        text, ((4 * shortest) + 2) / 3, [](char letter) { return value_of(letter) != foreign; },
        [&](std::size_t begin, std::size_t end) {
            for (int skipped = 0; skipped < 4; ++skipped) decode_run(begin, end, skipped);
        });
    return decoded.finish(text.size());
}

}  // namespace agentbox::egress
