#include "features/languages/sibling_sources.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::languages {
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
        // So that no name is taken for an option.
        if (kind_of_source(name) == kind && !named.contains(sys::name_of(name)) &&
            belongs_with(kind, name, code))
            paths.push_back("./" + name);
    }
    return paths;
}

}  // namespace agentbox::languages
