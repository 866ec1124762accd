#include "egress/leaks/decoding.hpp"

#include <array>
#include <cstdint>

#include "egress/rules/percent.hpp"

namespace agentbox::egress {
namespace {

constexpr std::size_t shortest_run = 8;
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

/// Calls `visit(begin, end)` for each long enough run. It looks ahead first, so most bytes are never read.
template <class Belongs, class Visitor>
void for_each_run(std::string_view text, Belongs belongs, Visitor visit) {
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

}  // namespace

std::string decode_escapes(std::string_view text, Origins* origins) {
    Decoded decoded{origins};
    const auto is_printed = [](char letter) { return letter >= ' ' && letter < '\x7F'; };
    for_each_run(text, is_printed, [&](std::size_t begin, std::size_t end) {
        const auto run = text.substr(begin, end - begin);
        const auto decode_run = [&](char for_plus) {
            for (auto at = begin; at < end;) {
                const auto escaped = leading_escape(text.substr(at, end - at));
                decoded.add(escaped.value_or(text[at] == '+' ? for_plus : text[at]), at);
                at += escaped ? 3 : 1;
            }
            decoded.add('\n', end);
        };
        if (run.find('%') != std::string_view::npos) decode_run('+');
        if (run.find('+') != std::string_view::npos) decode_run(' ');
    });
    return decoded.finish(text.size());
}

std::string decode_base64(std::string_view text, Origins* origins) {
    Decoded decoded{origins};
    const auto decode_run = [&](std::size_t begin, std::size_t end, int skipped) {
        unsigned bits = 0;
        unsigned count = 0;
        for (auto at = begin, last = begin; at < end; ++at) {
            const auto value = value_of(text[at]);
            if (text[at] == '\\' && at + 1 < end && (text[at + 1] == 'n' || text[at + 1] == 'r'))
                ++at;  // In JSON.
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
        text, [](char letter) { return value_of(letter) != foreign; },
        [&](std::size_t begin, std::size_t end) {
            for (int skipped = 0; skipped < 4; ++skipped) decode_run(begin, end, skipped);
        });
    return decoded.finish(text.size());
}

}  // namespace agentbox::egress
