#include <agentbox/dataset_text.hpp>

#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "base/sys/errors.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/shared_library.hpp"
#include "base/sys/text.hpp"

namespace agentbox::dataset {
namespace {

constexpr int deepest_json = 1000;  // Writing and comparing JSON recurse.
constexpr std::size_t most_exact_digits = 18;

/// The UTF-16 code unit of an escape at the start of `text`, or 0.
unsigned escaped_unit(std::string_view text) {
    unsigned unit = 0;
    if (text.size() >= 6 && text.starts_with("\\u")) std::from_chars(&text[2], &text[2] + 4, unit, 16);
    return unit;
}

/// Moves a string, with its quotes, from `text` to `out`.
void copy_json_string(std::string_view& text, std::string& out) {
    const auto copy = [&](std::size_t count) {
        out += text.substr(0, count);
        text.remove_prefix(std::min(count, text.size()));
    };
    copy(1);
    while (!text.empty() && text.front() != '"') {
        const auto half = escaped_unit(text) >> 10U;
        if (text.front() != '\\') {
            copy(std::ranges::find_if(text, [](char letter) { return letter == '"' || letter == '\\'; }) -
                 text.begin());
        } else if (half == 0x36 && escaped_unit(text.substr(6)) >> 10U == 0x37) {
            copy(12);
        } else if (half == 0x36 || half == 0x37) {
            out += "\\ufffd";
            text.remove_prefix(6);
        } else {
            copy(2);
        }
    }
    copy(1);
}

bool needs_mark(std::string_view word) {
    if (word.starts_with('-')) word.remove_prefix(1);
    return word == "NaN" || word == "Infinity" ||
           (word.size() > most_exact_digits &&
            word.find_first_not_of("0123456789") == std::string_view::npos);
}

}  // namespace

std::string to_standard_json(std::string_view text) {
    std::string out;
    out.reserve(text.size());
    int depth = 0;
    while (!text.empty()) {
        if (text.front() == '"') {
            copy_json_string(text, out);
            continue;
        }
        const auto word = text.substr(0, std::max<std::size_t>(text.find_first_of("\"[]{},: \t\r\n"), 1));
        depth += static_cast<int>(word == "[" || word == "{") - static_cast<int>(word == "]" || word == "}");
        if (depth > deepest_json)
            throw PolicyError{sys::format("it is nested more than {} deep", deepest_json)};
        out += needs_mark(word) ? sys::format("\"{}{}\"", number_mark, word) : std::string{word};
        text.remove_prefix(word.size());
    }
    return out;
}

std::string to_python_json(std::string_view text) {
    const auto opening = sys::format("\"{}", number_mark);
    std::string out;
    for (auto at = text.find(opening); at != std::string_view::npos; at = text.find(opening)) {
        const auto start = at + opening.size();
        const auto end = std::min(text.find('"', start), text.size() - 1);
        const auto word = text.substr(start, end - start);
        const bool is_number = needs_mark(word) && !text.substr(0, at).ends_with('\\');
        out.append(text.substr(0, is_number ? at : start)).append(is_number ? word : "");
        text.remove_prefix(is_number ? end + 1 : start);
    }
    return out.append(text);
}

std::string misspelled_key(std::string_view word, const std::vector<std::string>& keys) {
    constexpr std::size_t long_key = 9;
    const auto typed = sys::replace_all(sys::lowercase(sys::trim(word)), "-", "_");
    for (const auto& key : keys) {
        const std::size_t most = key.size() >= long_key ? 2 : 1;
        if (word != key && typed.size() <= key.size() + most && sys::edits_between(typed, key) <= most)
            return key;
    }
    return {};
}

struct Inflater::State {
    State() {
        constexpr int either_header = 32;
        if (!zlib) throw HostError{"compressed data needs zlib.\n  Install it (apt install zlib1g)."};
        if (zlib.find<decltype(::inflateInit2_)>("inflateInit2_")(&stream, MAX_WBITS + either_header,
                                                                  ZLIB_VERSION, sizeof stream) != Z_OK)
            throw HostError{"zlib cannot start"};
        end = zlib.find<decltype(::inflateEnd)>("inflateEnd");
    }
    ~State() { end(&stream); }
    AGENTBOX_IMMOVABLE(State);

    const sys::SharedLibrary& zlib = sys::loaded_zlib();
    z_stream stream{};
    decltype(::inflateEnd)* end = nullptr;
    bool is_at_an_end = false;
};

Inflater::Inflater() : state_{std::make_shared<State>()} {}

bool Inflater::is_at_an_end() const {
    return state_->is_at_an_end;
}

std::string Inflater::take(std::string_view& packed) {
    constexpr std::size_t most = 1U << 20U;
    z_stream& stream = state_->stream;
    std::string out(most, '\0');
    stream.next_out = reinterpret_cast<Bytef*>(out.data());
    stream.avail_out = most;
    while (stream.avail_out == most && !(packed.empty() && state_->is_at_an_end)) {
        // A gzip file may be several, one after another.
        if (state_->is_at_an_end) state_->zlib.find<decltype(::inflateReset)>("inflateReset")(&stream);
        const auto given = std::min(packed.size(), most);
        stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));  // NOLINT(*-const-cast)
        stream.avail_in = given;
        const int status = state_->zlib.find<decltype(::inflate)>("inflate")(&stream, Z_NO_FLUSH);
        packed.remove_prefix(given - stream.avail_in);
        state_->is_at_an_end = status == Z_STREAM_END;
        if (status == Z_BUF_ERROR) break;
        if (status != Z_OK && status != Z_STREAM_END) throw PolicyError{"its compressed data is damaged"};
    }
    out.resize(most - stream.avail_out);
    return out;
}

}  // namespace agentbox::dataset
