#include "model/policy/checks.hpp"

#include <algorithm>
#include <climits>

#include <agentbox/job.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "model/policy/image_name.hpp"
#include "model/policy/language_table.hpp"

namespace agentbox::policy {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_tenant_name = 80;  // The name is part of a cgroup's name.
constexpr std::size_t most_programs = 200;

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
        is_covered(layout::own_folder) || sys::is_within(at, layout::own_folder)) {
        refuse(
            R"(a cell needs {} for itself; show the path elsewhere, as in "PATH:/data" or "PATH:/workspace/data")",
            sys::quoted(at));
    }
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

void check_size_from(ByteSize least, const std::optional<ByteSize>& size) {
    if (size && *size < least) {
        refuse(
            R"({} is less than the least, {}. A bare number counts bytes: give a unit, as in "512MiB", or "none")",
            to_string(*size), to_string(least));
    }
    if (constexpr auto most = gibibytes(1U << 20U); size && *size > most)
        refuse(R"({} is more than the most, {}; write "none" for no limit)", to_string(*size),
               to_string(most));
}

void check_count_from(std::uint64_t least, const std::optional<std::uint64_t>& count) {
    constexpr std::uint64_t most = 4'000'000;  // The kernel has at most 2^22 process numbers.
    if (count && (*count < least || *count > most))
        refuse(R"({} is out of range; give from {} to {}, or "none")", *count, least, most);
}

std::vector<std::string> all_risk_factors() {
    std::vector<std::string> names;
    for (const auto& row : Risk{}.isolation) names.push_back(row.first);
    return names;
}

void check_known(const Words& words, const Words& known) {
    for (const auto& word : words) {
        if (std::ranges::count(known, word) == 0)
            refuse("there is no {}; {}", sys::quoted(word), sys::suggest(word, known));
    }
}

std::string comparable(std::string_view package) {
    auto name = sys::lowercase(package);
    std::ranges::replace_if(name, [](char letter) { return letter == '_' || letter == '.'; }, '-');
    return name;
}

}  // namespace

void check_limit(const std::optional<Duration>& time) {
    if (time && (*time <= Duration::zero() || *time > bounds::time))
        refuse(R"({} is out of range; give more than 0 and at most 365d, or "none" for no limit)",
               to_string(*time));
}

void check_limit(const std::optional<ByteSize>& size) {
    check_size_from({0}, size);
}

void check_limit(const std::optional<double>& cpus) {
    const bool in_range = !cpus || (*cpus >= 0.01 && *cpus <= 100'000);
    if (!in_range) refuse(R"({} is out of range; give from 0.01 to 100000, or "none")", cpus.value_or(0));
}

void check_limit(const std::optional<std::uint64_t>& count) {
    check_count_from(1, count);
}

void check_memory(const std::optional<ByteSize>& size) {
    check_size_from(mebibytes(4), size);
}

void check_disk(const std::optional<ByteSize>& size) {
    check_size_from(kibibytes(4), size);
}

void check_image_size(const ByteSize& size) {
    check_disk(size);
}

void check_open_files(const std::optional<std::uint64_t>& count) {
    check_count_from(8, count);
}

void check_exists(const std::optional<fs::path>& path) {
    if (path) sys::resolve_existing(*path);
}

void check_image(const std::optional<fs::path>& path) {
    if (path && !names_an_image(*path)) check_read_path({*path, "/image"});
}

void check_write_paths(const std::vector<ReadPath>& paths) {
    check_read_path_count(paths);
    for (const auto& path : paths) {
        if (std::error_code error; !fs::is_directory(check_read_path(path), error))
            refuse("{} is not a folder; name the folder that holds it", sys::quoted(path.host.native()));
    }
}

void check_user(const std::string& user) {
    const auto is_odd = [](unsigned char byte) { return byte <= ' ' || byte >= '\x7F' || byte == '/'; };
    if (user.empty() || user.size() > bounds::label.bytes || user.starts_with(':') || user.ends_with(':') ||
        std::ranges::count(user, ':') > 1 || std::ranges::any_of(user, is_odd))
        refuse(R"({} is not a user; give a name or number, as in "root", "1000" or "app:staff")",
               sys::quoted(user));
}

void check_read_path_count(const std::vector<ReadPath>& paths) {
    if (paths.size() > bounds::read_paths)
        refuse("more than {} paths; name a folder that holds them", bounds::read_paths);
}

void check_read_paths(const std::vector<ReadPath>& paths) {
    check_read_path_count(paths);
    for (const auto& path : paths) check_read_path(path);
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

void check_patterns(const Words& patterns) {
    for (const auto& pattern : patterns) check_pattern(pattern);
}

void check_variable(const std::string& name, const std::string& value) {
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

/// A package's name ends up in a manifest and on a command line, so it may have only the usual signs.
static void check_library(const std::string& language, const std::string& library) {
    const bool is_path = library.starts_with('/') || library.starts_with("~/");
    if (is_path && !has_nul(library)) return;
    const auto others =
        sys::lowercase(library).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789@:/._+^~=-");
    if (library.empty() || library.starts_with('-') || library.starts_with('.') ||
        others != std::string::npos)
        refuse("the library {} is neither a package's name nor a whole path", sys::quoted(library));
    if (language == "java" && std::ranges::count(library, ':') != 2)
        refuse("the library {} is neither GROUP:ARTIFACT:VERSION nor a whole path", sys::quoted(library));
}

void check_language(const std::string& name, const Language& language) {
    const auto* built_in = find_built_in(name);
    if (built_in != nullptr && built_in->name != name) {
        // Sessions and warm cells know Python by any of its names.
        if (!is_complete(language) || built_in->name == "python")
            refuse("{} is another name for {}; use that", sys::quoted(name), sys::quoted(built_in->name));
        built_in = nullptr;
    }
    if (built_in == nullptr && !is_complete(language)) {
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
    if (!language.libraries.empty() && (built_in == nullptr || name == "python" || name == "bash"))
        refuse(
            "libraries are for c, cpp, go, java, javascript, typescript and rust; install {}'s on the host",
            name);
    for (const auto& library : language.libraries) check_library(name, library);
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

void check_levels(const std::vector<Isolation>& levels) {
    if (levels.empty()) refuse(R"(the list is empty; name "container")");
}

void check_wanted_programs(const Words& programs) {
    if (programs != Words{"*"}) check_programs(programs);
}

void check_not_off(const Scan::Mode& mode) {
    if (mode == Scan::Mode::off) refuse(R"(give "flag" or "block")");
}

void check_detectors(const Words& kinds) {
    check_known(kinds, DataLoss{}.detect);
}

void check_risk_factors(const Words& factors) {
    check_known(factors, all_risk_factors());
}

void check_risk_level(const std::string& factor, const Isolation& /*level*/) {
    check_risk_factors({factor});
}

void check_tier(const std::optional<std::uint64_t>& tier) {
    if (tier && (*tier < 1 || *tier > 3)) throw PolicyError{"give 1, 2 or 3"};
}

void check_abilities(const Words& may) {
    auto known = all_risk_factors();
    std::erase_if(known, [](const std::string& name) { return name.starts_with("tier_"); });
    check_known(may, known);
}

void check_programs(const Words& programs) {
    if (programs.size() > most_programs) refuse("more than {}", most_programs);
    for (const auto& program : programs) {
        const bool is_name = program.find_first_of("/ ") == std::string::npos && !program.starts_with('.');
        if (program.empty() || program.find('\0') != std::string::npos ||
            program.find('*') != std::string::npos || !(is_name || program.starts_with('/')))
            refuse(R"({} is not a program; give a name such as "git", or a whole path)",
                   sys::quoted(program));
    }
}

void check_packages(const Words& packages) {
    for (const auto& package : packages) {
        if (package.empty() ||
            comparable(package).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-@/") !=
                std::string::npos ||
            package.find('@', 1) != std::string::npos)
            refuse("{} is not a package's name; give it with no version", sys::quoted(package));
    }
}

void check_tenant(const std::string& name, const Quota& /*quota*/) {
    if (name.empty() || name.size() > longest_tenant_name)
        refuse("under [tenants], a tenant needs a name of 1 to {} bytes", longest_tenant_name);
}

std::optional<std::string> disk_too_large_for_memory(const Policy& policy) {
    const auto& [disk, memory] = std::tie(policy.limits.disk, policy.limits.memory);
    // A limit that was left as its preset has it was not asked for.
    const bool is_raised = disk && disk > Policy{policy.preset()}.limits.disk;
    const bool was_moved_to_memory = disk && policy.preset() == Preset::task;
    if (policy.filesystem.storage == Storage::disk || !(is_raised || was_moved_to_memory) || !disk ||
        !memory || disk < memory)
        return std::nullopt;
    return sys::format(
        R"(limits.disk: files are kept in memory, and {} of them cannot fit in limits.memory, {}. )"
        R"(Set filesystem.storage = "disk", or raise limits.memory)",
        to_string(*disk), to_string(*memory));
}

bool has_package(const Words& packages, std::string_view name) {
    return std::ranges::count(packages, comparable(name), comparable) > 0;
}

}  // namespace agentbox::policy

namespace agentbox {
namespace {

namespace fs = std::filesystem;

fs::path normal(const fs::path& path) {
    std::string text = path.lexically_normal();
    while (text.starts_with("//")) text.erase(0, 1);
    if (text.size() > 1 && text.ends_with('/')) text.pop_back();
    return text;
}

}  // namespace

fs::path policy::host_path(const fs::path& typed, const fs::path& base) {
    if (typed.empty()) throw PolicyError{"a path is empty"};
    const auto home = sys::host_variable("HOME");
    std::error_code error;
    const bool from_home = *typed.begin() == "~" && !home.empty();
    auto path = fs::absolute(from_home ? fs::path{home + typed.native().substr(1)} : base / typed, error);
    // ".." may follow a link, so what leads up to the last one is resolved. The rest stays as it was typed.
    if (const auto last = (path.native() + "/").rfind("/../"); !error && last != std::string::npos) {
        path = fs::weakly_canonical(path.native().substr(0, last + 3), error).native() +
               path.native().substr(last + 3);
    }
    if (error)
        throw PolicyError{sys::format("cannot reach {}: {}", sys::quoted(typed.native()), error.message())};
    return normal(path);
}

ReadPath policy::parse_read_path(std::string_view spec, const fs::path& base) {
    if (spec.ends_with(":rw")) {
        throw PolicyError{
            sys::format("{}: inputs are read-only; have the program write to /workspace, or give the folder, "
                        "without :rw, to write",
                        sys::quoted(spec))};
    }
    if (spec.ends_with(":ro")) spec.remove_suffix(3);
    auto colon = spec.rfind(":/");
    if (std::error_code error; colon == std::string_view::npos && !fs::exists(host_path(spec, base), error)) {
        colon = spec.rfind(':');  // So a relative AT is reported as such, not as a missing path.
    }
    const auto host = host_path(spec.substr(0, colon), base);
    return {host, colon == std::string_view::npos ? host : fs::path{spec.substr(colon + 1)}};
}

ReadPath policy::parse_overlay(const fs::path& spec) {
    const auto colon = spec.native().rfind(":/");
    if (std::error_code error; colon == std::string::npos || fs::exists(host_path(spec, {}), error))
        return {spec, layout::workspace};
    return {spec.native().substr(0, colon), spec.native().substr(colon + 1)};
}

ReadPath::ReadPath(std::string_view spec) : ReadPath{policy::parse_read_path(spec, {})} {}

ReadPath::ReadPath(const fs::path& host_path, const fs::path& cell_path)
    : host{policy::host_path(host_path, {})}, at{normal(cell_path)} {}

}  // namespace agentbox
