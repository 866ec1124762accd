#include "features/languages/java_names.hpp"

#include <algorithm>

#include "base/sys/text.hpp"

namespace agentbox::languages {
namespace {

constexpr std::size_t longest_name = 200;

bool is_in_word(char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    return (byte >= '0' && byte <= '9') || ((byte | 0x20U) >= 'a' && (byte | 0x20U) <= 'z') || byte >= 0x80 ||
           letter == '_' || letter == '$' || letter == '.';
}

void skip_past(std::string_view& text, std::string_view opener, std::string_view closer, bool has_escapes) {
    text.remove_prefix(opener.size());
    while (!text.empty() && !text.starts_with(closer)) {
        text.remove_prefix(has_escapes && text.size() > 1 && text[0] == '\\' ? 2 : 1);
    }
    text.remove_prefix(std::min(closer.size(), text.size()));
}

/// Returns the next dotted name or punctuation mark, skipping comments and literals. Empty at the end.
std::string_view next_token(std::string_view& text) {
    while (!text.empty()) {
        if (text.starts_with("//")) {
            skip_past(text, "//", "\n", false);
        } else if (text.starts_with("/*")) {
            skip_past(text, "/*", "*/", false);
        } else if (text[0] == '"' || text[0] == '\'') {
            const auto quote = text.substr(0, text.starts_with(R"(""")") ? 3 : 1);
            skip_past(text, quote, quote, true);
        } else {
            const auto length = std::ranges::find_if_not(text, is_in_word) - text.begin();
            const auto token = text.substr(0, std::max<std::size_t>(length, 1));
            text.remove_prefix(token.size());
            if (static_cast<unsigned char>(token[0]) > ' ') return token;
        }
    }
    return {};
}

bool declares_type(std::string_view word) {
    return word == "class" || word == "interface" || word == "enum" || word == "record";
}

bool is_name(std::string_view token) {
    return is_in_word(token[0]) && token[0] != '.' && token.size() <= longest_name && sys::is_utf8(token);
}

}  // namespace

JavaNames find_java_names(std::string_view source) {
    JavaNames names;
    std::string package;
    std::string_view current_type;
    std::string_view previous;
    bool is_public = false;
    bool found_main = false;
    int depth = 0;
    for (auto token = next_token(source); !token.empty(); previous = token, token = next_token(source)) {
        depth += static_cast<int>(token == "{") - static_cast<int>(token == "}");
        if (depth == 0 && token == "public") is_public = true;
        if (depth == 0 && previous == "package" && is_name(token)) package = std::string{token} + ".";
        if (depth == 0 && declares_type(previous) && is_name(token)) {
            current_type = token;
            if (is_public) names.file_class = token;
            if (is_public && !found_main) names.main_class = token;
            is_public = false;
        }
        const bool is_main = depth == 1 && previous == "void" && token == "main" && !current_type.empty();
        if (is_main && (!found_main || current_type == names.file_class)) {
            names.main_class = current_type;
            found_main = true;
        }
    }
    names.main_class.insert(0, package);
    return names;
}

}  // namespace agentbox::languages
