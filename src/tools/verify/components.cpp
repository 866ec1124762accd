#include "tools/verify/components.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <ctime>

#include <agentbox/preparation.hpp>

#include "base/sys/text.hpp"
#include "levels/root/discovery.hpp"
#include "levels/traits.hpp"
#include "model/policy/language_table.hpp"

namespace agentbox::verification {
namespace {

using Clock = std::chrono::system_clock;

constexpr std::size_t longest_version = 100;

/// A reproducible build has a date that means nothing, such as 1970 or 1980.
std::optional<std::int64_t> age_of(std::optional<Clock::time_point> built) {
    using namespace std::chrono;
    if (!built || *built < sys_days{2010y / January / 1} || *built > Clock::now()) return std::nullopt;
    return floor<days>(Clock::now() - *built).count();
}

std::string ask_version(Sandbox& box, const std::filesystem::path& program) {
    const auto result = box.exec({.argv = {program, program.filename() == "go" ? "version" : "--version"}});
    const auto lines = sys::split(result.out, "\n");
    return result.ok() && !lines.empty() ? printable(lines.front().substr(0, longest_version)) : "unknown";
}

}  // namespace

std::optional<Clock::time_point> build_time(const std::string& kernel_version) {
    for (std::size_t at = 0; at < kernel_version.size(); ++at) {
        const char* rest = &kernel_version[at];
        std::tm date{};
        if (::strptime(rest, "(%Y-%m-%d)", &date) != nullptr) return Clock::from_time_t(::timegm(&date));
        const auto year = sys::leading_number(kernel_version.substr(kernel_version.rfind(' ') + 1));
        if (!year || ::strptime(rest, "%b %d %T", &date) == nullptr) continue;
        date.tm_year = static_cast<int>(*year % 10'000) - 1900;
        return Clock::from_time_t(::timegm(&date));
    }
    return std::nullopt;
}

std::vector<Component> find_components(const Policy& policy, Isolation level, const Options& options) {
    utsname kernel{};
    ::uname(&kernel);
    std::vector<Component> found{
        {"kernel", printable(&kernel.release[0]), age_of(build_time(&kernel.version[0]))}};
    if (policy.filesystem.image) found.push_back({"image", unpack_image(policy), std::nullopt});

    Policy default_limits;  // A runtime may not even start within the policy's own limits.
    if (levels::traits_of(policy.isolation.front()).runs_natively)
        default_limits.isolation = policy.isolation;
    if (!policy.filesystem.image) default_limits.languages = policy::language_table(policy);
    // Declaring an engine as a language makes it visible in the cell, wherever it is installed.
    if (const char* engine = levels::traits_of(level).engine_program)
        default_limits.languages[std::string{sys::split(engine, "-").front()}] = {.file = "f",
                                                                                  .run = {engine}};
    if (default_limits.languages.empty()) return found;
    default_limits.limits.cgroup = policy.limits.cgroup;
    Sandbox box{default_limits,
                {.python = options.python, .on_warning = [](std::string_view) {}, .single_call = true}};
    for (const auto& [name, language] : default_limits.languages) {
        const auto& command = language.compile.empty() ? language.run : language.compile;
        const bool is_given = command.front() == "python3" && !options.python.empty();
        const auto program = levels::find_program(is_given ? options.python.native() : command.front());
        struct stat status{};
        if (!program || ::stat(program->c_str(), &status) != 0) continue;
        found.push_back({name, ask_version(box, *program), age_of(Clock::from_time_t(status.st_mtime))});
    }
    return found;
}

}  // namespace agentbox::verification
