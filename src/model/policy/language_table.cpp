#include "model/policy/language_table.hpp"

#include <algorithm>
#include <array>

#include "base/sys/text.hpp"

namespace agentbox::policy {
namespace {

// The JVM and V8 size themselves from /sys, which a cell lacks, so they are told the limits. The serial
// collector needs the fewest threads, but an array must fit in its old generation, which NewRatio widens.
constexpr std::array<BuiltInLanguage, 9> built_in{{
    {"python", "py python3", ".py", "python3", "main.py", "", "python3 -u -B {source}"},
    {"bash", "sh shell", ".sh .bash", "bash", "main.sh", "", "bash {source}"},
    {"javascript", "js node nodejs mjs cjs", ".js", "nodejs", "main.js", "",
     "node --v8-pool-size={threads} --max-old-space-size={memory_mib} {source}"},
    {"typescript", "ts", ".ts", "esbuild", "main.ts",
     "esbuild {source} --bundle --platform=node --sourcemap=inline --log-level=error "
     "--outfile={build}/main.js",
     "node --v8-pool-size={threads} --max-old-space-size={memory_mib} --enable-source-maps {build}/main.js"},
    {"c", "", ".c", "gcc", "main.c", "cc -O2 -pthread -o {build}/main {source} {siblings} -lm",
     "{build}/main"},
    {"cpp", "c++ cxx", ".cpp .cc .cxx", "g++", "main.cpp",
     "c++ -std=gnu++20 -O2 -pthread -o {build}/main {source} {siblings}", "{build}/main"},
    {"go", "golang go-test", ".go", "golang-go", "main.go", "go build -o {build}/main {source} {siblings}",
     "{build}/main"},
    {"java", "", ".java", "default-jdk-headless", "{class}.java",
     "javac -J-Xmx{heap_mib}m -J-XX:ActiveProcessorCount={threads} -J-XX:+UseSerialGC "
     "-J-XX:TieredStopAtLevel=1 "
     "-J-XX:-UsePerfData -encoding UTF-8 -d {build} {source} {siblings}",
     // The launcher takes -Xss for the main thread. The next option gives the others an ordinary stack.
     "java -Xmx{heap_mib}m -Xss{stack_mib}m -XX:ThreadStackSize=2048 -XX:ActiveProcessorCount={threads} "
     "-XX:+UseSerialGC -XX:NewRatio=14 -XX:-UsePerfData "
     "-cp {build}:{classpath} {main_class}"},
    {"rust", "rs rust-test", ".rs", "rustc", "main.rs",
     "rustc --edition 2021 -O -C codegen-units=1 -o {build}/main {source}", "{build}/main"},
}};

std::vector<std::string> words(std::string_view text) {
    const auto pieces = sys::split(text, " ");
    return {pieces.begin(), pieces.end()};
}

bool lists(std::string_view text, const std::string& word) {
    return std::ranges::count(words(text), word) > 0;
}

}  // namespace

const BuiltInLanguage* find_built_in(std::string_view name) {
    const auto lower = sys::lowercase(name);
    const auto* row = std::ranges::find_if(
        built_in, [&](const auto& each) { return each.name == lower || lists(each.aliases, lower); });
    return row == built_in.end() ? nullptr : row;
}

const BuiltInLanguage* find_built_in(const std::string& name,
                                     const std::map<std::string, Language>& defined) {
    const auto* row = find_built_in(name);
    return row != nullptr && row->name != name && defined.contains(name) ? nullptr : row;
}

bool is_complete(const Language& language) {
    return !language.file.empty() && !language.run.empty();
}

std::map<std::string, Language> language_table(const Policy& policy) {
    auto table = policy.languages;
    for (const auto& row : built_in) {
        Language& language = table[std::string{row.name}];
        // Its other runtimes, such as Deno, take the source as it is.
        if (row.name == "typescript" && is_complete(language)) continue;
        if (language.file.empty()) language.file = row.file;
        if (language.compile.empty()) language.compile = words(row.compile);
        if (language.run.empty()) language.run = words(row.run);
    }
    return table;
}

}  // namespace agentbox::policy

std::optional<std::string> agentbox::language_of(const std::filesystem::path& file, const Policy& policy) {
    const auto extension = sys::lowercase(file.extension().native());
    if (extension.empty()) return std::nullopt;
    for (const auto& [name, language] : policy.languages) {
        if (std::filesystem::path{language.file}.extension() == extension) return name;
    }
    if (extension == ".wasm" || extension == ".wat") return "wasm";
    // Node chooses the module system by the extension.
    if (extension == ".mjs" || extension == ".cjs") return extension.substr(1);
    for (const auto& row : policy::built_in) {
        if (policy::lists(row.extensions, extension)) return std::string{row.name};
    }
    return std::nullopt;
}
