#include "model/policy/checks.hpp"

#include <algorithm>
#include <climits>

#include <agentbox/job.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "model/policy/language_table.hpp"

namespace agentbox::policy {
namespace {

namespace fs = std::filesystem;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> why, Args&&... args) {
    throw PolicyError{sys::format(why, std::forward<Args>(args)...)};
}

bool has_nul(std::string_view text) {
    return text.find('\0') != std::string_view::npos;
}

void check_place(const std::string& at) {
    if (!at.starts_with('/') || has_nul(at)) {
        refuse(R"({} is not an absolute path in the cell; write it like "./data:/data")", sys::quoted(at));
    }
    const auto is_covered = [&](const char* place) { return sys::is_within(place, at); };
    if (std::ranges::any_of(layout::scratch, is_covered) || layout::is_kernel_interface(at) ||
        is_covered("/run/agentbox") || sys::is_within(at, "/run/agentbox")) {
        refuse(
            R"(a cell needs {} for itself; show the path elsewhere, as in "PATH:/data" or "PATH:/workspace/data")",
            sys::quoted(at));
    }
}

}  // namespace

void check_limit(std::string_view /*key*/, const std::optional<Duration>& time) {
    if (time && (*time <= Duration::zero() || *time > bounds::time)) {
        refuse(R"({} is out of range; give more than 0 and at most 365d, or "none" for no limit)",
               to_string(*time));
    }
}

void check_limit(std::string_view key, const std::optional<ByteSize>& size) {
    const auto least = key == "memory" ? mebibytes(4) : kibibytes(key.starts_with("disk") ? 4 : 0);
    if (size && *size < least) {
        refuse(
            R"({} is less than the least, {}. A bare number counts bytes: give a unit, as in "512MiB", or "none")",
            to_string(*size), to_string(least));
    }
    if (constexpr auto most = gibibytes(1U << 20U); size && *size > most) {
        refuse(R"({} is more than the most, {}; write "none" for no limit)", to_string(*size),
               to_string(most));
    }
}

void check_limit(std::string_view /*key*/, const std::optional<double>& cpus) {
    const bool in_range = !cpus || (*cpus >= 0.01 && *cpus <= 100'000);
    if (!in_range) refuse(R"({} is out of range; give from 0.01 to 100000, or "none")", cpus.value_or(0));
}

void check_limit(std::string_view key, const std::optional<std::uint64_t>& count) {
    const std::uint64_t least = key == "open_files" ? 8 : 1;
    constexpr std::uint64_t most = 4'000'000;  // The kernel has at most 2^22 process numbers.
    if (count && (*count < least || *count > most)) {
        refuse(R"({} is out of range; give from {} to {}, or "none")", *count, least, most);
    }
}

void check_limit(std::string_view /*key*/, const std::optional<fs::path>& folder) {
    if (folder) sys::resolve_existing(*folder);
}

fs::path check_read_path(const ReadPath& path) {
    auto resolved = sys::resolve_existing(path.host);
    std::error_code error;
    if (!fs::is_directory(resolved, error) && !fs::is_regular_file(resolved, error)) {
        refuse("{} is not a regular file or a folder", sys::quoted(path.host.native()));
    }
    if (layout::is_kernel_interface(resolved.native())) {
        refuse("{} is an interface to the host's kernel; copy what is needed to a file",
               sys::quoted(resolved.native()));
    }
    check_place(ReadPath{path.host, path.at}.at);
    return resolved;
}

void check_pattern(std::string_view pattern) {
    const auto parts = sys::split(pattern, "/");
    const bool has_a_name = std::ranges::any_of(parts, [](std::string_view part) { return part != "."; });
    if (!has_a_name || has_nul(pattern) || pattern.starts_with('!') ||
        pattern.find('{') != std::string_view::npos ||
        std::ranges::count(parts, "..") + std::ranges::count(parts, "**") > 0) {
        refuse(
            R"({} is not a pattern; give a name for any depth, as in "*.pem", or a path from the top, as in "/config/*.key")",
            sys::quoted(pattern));
    }
}

void check_variable(std::string_view name, std::string_view value) {
    if (name.empty() || has_nul(name) || name.find('=') != std::string_view::npos) {
        refuse(R"({} is not a variable's name: it may not be empty, or hold "=" or NUL)", sys::quoted(name));
    }
    if (has_nul(value))
        refuse("the value of {} holds a NUL; pass such data as input or a file", sys::quoted(name));
    if (constexpr auto most = kibibytes(128); name.size() + value.size() + 2 > most.bytes) {
        refuse("{} is over Linux's {} for one variable; pass it as input or a file", sys::quoted(name),
               to_string(most));
    }
}

void check_language(std::string_view name, const Language& language) {
    const auto* built_in = find_built_in(name);
    if (built_in != nullptr && built_in->name != name) {
        refuse("{} is another name for {}; use that", sys::quoted(name), sys::quoted(built_in->name));
    }
    if (built_in == nullptr && (language.file.empty() || language.run.empty())) {
        refuse(
            R"(a new language needs file and run, as in file = "main.rb" and run = ["ruby", "{{source}}"])");
    }
    if (!language.file.empty()) check_file_name(language.file);
    for (const auto& command : {language.compile, language.run}) {
        if (std::ranges::any_of(command, has_nul) || (!command.empty() && command.front().empty())) {
            refuse("a command has no program, or holds a NUL");
        }
    }
    for (const auto& path : language.expose) check_read_path({path, path});
}

std::string check_file_name(std::string_view name) {
    const auto bad = [&](std::string_view why) { refuse("the name {} {}", sys::quoted(name), why); };
    if (name.starts_with('/')) bad("is absolute; give it relative to /workspace");
    if (has_nul(name) || !sys::is_utf8(name)) bad("holds a NUL, or is not UTF-8");
    if (name.size() > bounds::name) bad(sys::format("is longer than {} bytes", bounds::name));
    std::string normal;
    std::size_t depth = 0;
    for (const auto part : sys::split(name, "/")) {
        if (part == "..") bad("has a \"..\" part; files must stay under /workspace");
        if (part.size() > NAME_MAX) bad("has a part longer than 255 bytes");
        if (part == ".") continue;
        if (++depth > bounds::depth) bad(sys::format("has more than {} parts", bounds::depth));
        normal = sys::join(normal, part);
    }
    if (normal.empty() || name.ends_with('/') || name.ends_with("/.")) bad("does not name a file");
    return normal;
}

}  // namespace agentbox::policy
