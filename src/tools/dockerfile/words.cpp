#include "tools/dockerfile/words.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>

#include <agentbox/job.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/text.hpp"

namespace agentbox::dockerfile {
namespace {

constexpr int deepest_expansion = 32;

bool is_in_variable_name(unsigned char letter) {
    return letter == '_' || (letter < 128 && std::isalnum(letter) != 0);
}

/// ${NAME#PATTERN} and its kin. `how` is "#", "##", "%" or "%%".
std::string without_affix(const std::string& value, std::string_view how, const std::string& pattern) {
    for (std::size_t step = 0; step <= value.size(); ++step) {
        const auto size = how.size() == 1 ? step : value.size() - step;
        const bool is_prefix = how.front() == '#';
        const auto affix = is_prefix ? value.substr(0, size) : value.substr(value.size() - size);
        if (::fnmatch(pattern.c_str(), affix.c_str(), 0) == 0)
            return is_prefix ? value.substr(size) : value.substr(0, value.size() - size);
    }
    return value;
}

class Expansion {
public:
    enum class Quotes : bool { ordinary, removed };

    Expansion(const Expander& expander, std::string_view text, Quotes quotes)
        : expander_{expander}, rest_{text}, quotes_{quotes} {}

    /// Reads up to `end`, or to the end of the text if that is NUL.
    std::string read_until(char end, int depth = 0) {
        if (depth > deepest_expansion) throw PolicyError{"its variables are nested too deeply"};
        std::string result;
        while (!rest_.empty()) {
            const char letter = take();
            if (letter == end) return result;
            const bool is_plain = end == '"' || quotes_ == Quotes::ordinary;
            if (letter == '$') {
                result += read_variable(depth);
            } else if (letter == expander_.escape && !rest_.empty()) {
                const bool is_special =
                    rest_[0] == '$' || rest_[0] == letter || (rest_[0] == '"' && end == '"');
                result += is_plain && !is_special ? letter : take();
            } else if (letter == '"' && !is_plain) {
                result += read_until('"', depth + 1);
            } else if (letter == '\'' && !is_plain) {
                result += read_literally();
            } else {
                result += letter;
            }
            if (result.size() > bounds::source.bytes)
                throw PolicyError{"it is too long once its variables are expanded"};
        }
        if (end != '\0') throw PolicyError{sys::format("a {} is missing", end)};
        return result;
    }

private:
    char take() {
        const char letter = rest_.front();
        rest_.remove_prefix(1);
        return letter;
    }

    bool try_take(std::string_view text) {
        if (!rest_.starts_with(text)) return false;
        rest_.remove_prefix(text.size());
        return true;
    }

    std::string read_literally() {
        const auto end = rest_.find('\'');
        if (end == std::string_view::npos) throw PolicyError{"a ' is missing"};
        std::string text{rest_.substr(0, end)};
        rest_.remove_prefix(end + 1);
        return text;
    }

    std::string read_variable(int depth) {
        const bool has_braces = try_take("{");
        std::string name;
        while (!rest_.empty() && is_in_variable_name(rest_.front())) name += take();
        if (name.empty() && !has_braces) return "$";
        const auto found = expander_.variables.find(name);
        std::string value = found == expander_.variables.end() ? "" : found->second;
        if (!has_braces || (!name.empty() && try_take("}"))) return value;
        for (const std::string_view how : {"##", "#", "%%", "%"}) {
            if (try_take(how)) return without_affix(value, how, read_until('}', depth + 1));
        }
        const bool is_missing = try_take(":") ? value.empty() : found == expander_.variables.end();
        const char how = rest_.empty() || name.empty() ? '\0' : take();
        if (how != '-' && how != '+' && how != '?')
            throw PolicyError{sys::format("${{{}...}} is in a form that is not supported", name)};
        auto other = read_until('}', depth + 1);
        if (how == '?' && is_missing)
            throw PolicyError{sys::format("{} is not set: {}", name, sys::escape_controls(other))};
        if (how == '+') return is_missing ? "" : other;
        return is_missing ? other : value;
    }

    const Expander& expander_;
    std::string_view rest_;
    Quotes quotes_;
};

}  // namespace

std::vector<std::string> raw_words(std::string_view text, char escape) {
    std::vector<std::string> words(1);
    char quote = '\0';
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (quote == '\0' && (letter == ' ' || letter == '\t')) {
            words.emplace_back();
            continue;
        }
        words.back() += letter;
        if (letter == escape && quote != '\'' && at + 1 < text.size()) {
            words.back() += text[++at];
        } else if (letter == quote) {
            quote = '\0';
        } else if (quote == '\0' && (letter == '"' || letter == '\'')) {
            quote = letter;
        }
    }
    std::erase(words, "");
    return words;
}

std::string Expander::word(std::string_view text) const {
    return Expansion{*this, text, Expansion::Quotes::removed}.read_until('\0');
}

std::vector<std::string> Expander::words(std::string_view text) const {
    std::vector<std::string> all;
    for (const auto& raw : raw_words(text, escape)) {
        const auto expanded = word(raw);
        // As in a shell, the value of a variable outside quotes is split.
        if (raw.find('$') == std::string::npos ||
            raw.find_first_of(std::string{'"', '\'', escape}) != std::string::npos) {
            all.push_back(expanded);
        } else {
            for (const auto part : sys::split(expanded, " \t")) all.emplace_back(part);
        }
    }
    return all;
}

std::string Expander::document(std::string_view text) const {
    return Expansion{*this, text, Expansion::Quotes::ordinary}.read_until('\0');
}

}  // namespace agentbox::dockerfile
