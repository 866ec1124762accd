#include "features/languages/source_inspection.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/sys/path.hpp"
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

namespace {

/// Maps all the extensions of one language to the same one.
std::string kind_of_source(const std::filesystem::path& file) {
    const std::string extension = file.extension();
    return extension == ".cc" || extension == ".cxx" ? ".cpp" : extension;
}

/// Splits code into lines, without those comments that can be recognized from one line alone.
std::vector<std::string_view> lines_of_code(std::string_view code) {
    std::vector<std::string_view> lines;
    for (auto line : sys::split(code, "\r\n")) {
        line = sys::trim(line);
        if (line.starts_with("* ") || (line.starts_with("/*") && line.find("*/") >= line.size() - 2))
            continue;
        lines.push_back(line.substr(0, line.find("//")));
    }
    return lines;
}

/// Whether the code has these two words in a row. Comments are skipped, and so is code under #if or #ifdef,
/// such as a self-test's `main`.
bool declares(std::string_view code, std::string_view first, std::string_view second) {
    std::string_view previous;
    int conditions = 0;
    for (const auto line : lines_of_code(code)) {
        if (line.starts_with("#if") && (conditions > 0 || !line.starts_with("#ifndef"))) ++conditions;
        if (line.starts_with("#endif") && conditions > 0) --conditions;
        if (conditions > 0) continue;
        for (const auto word : sys::split(line, " \t(;")) {
            if (previous.ends_with(first) && word == second) return true;
            previous = word;
        }
    }
    return false;
}

/// Adds the file name of each quoted path, as in an #include or a call that opens the file.
void add_quoted_names(std::string_view code, std::set<std::string_view>& names) {
    for (auto end = code.find_first_of("\">`"); end != std::string_view::npos;
         end = code.find_first_of("\">`", end + 1)) {
        auto start = end;
        while (start > 0 && std::string_view{"\"<>`/\n"}.find(code[start - 1]) == std::string_view::npos)
            --start;
        if (const auto name = code.substr(start, end - start); name.find('.') != std::string_view::npos)
            names.insert(name);
    }
}

bool belongs_with(const std::string& kind, const std::string& name, std::string_view code) {
    if (kind == ".java") return true;
    if (kind != ".go") return !declares(code, "int", "main") && !declares(code, "void", "main");
    // The go command finds other packages by itself, and does not heed build constraints in listed files.
    return name.find('/') == std::string::npos && !name.ends_with("_test.go") &&
           !name.ends_with("_windows.go") && !name.ends_with("_darwin.go") &&
           code.find("//go:build ignore") == std::string_view::npos && declares(code, "package", "main") &&
           !declares(code, "func", "main");
}

}  // namespace

std::vector<std::string> sibling_sources(const std::string& source_file, std::string_view source,
                                         const Files& files) {
    const auto kind = kind_of_source(source_file);
    if (std::ranges::none_of(files, [&](const auto& file) { return kind_of_source(file.first) == kind; }))
        return {};
    std::set<std::string_view> named;
    const auto add_names_in = [&](std::string_view code) {
        for (const auto line : lines_of_code(code)) add_quoted_names(line, named);
    };
    add_names_in(source);
    for (const auto& [name, code] : files) {
        if (const auto other = kind_of_source(name); other == kind || other == ".h" || other == ".hpp")
            add_names_in(code);
    }
    std::vector<std::string> paths;
    for (const auto& [name, code] : files) {
        // The "./" keeps a name from being taken for an option.
        if (kind_of_source(name) == kind && !named.contains(sys::name_of(name)) &&
            belongs_with(kind, name, code))
            paths.push_back("./" + name);
    }
    return paths;
}

}  // namespace agentbox::languages
