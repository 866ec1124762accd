#include "model/job/checks.hpp"

#include <climits>

#include <agentbox/job_names.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::jobs {
namespace {

void check_size(std::string_view field, std::size_t size, ByteSize most, std::string_view advice) {
    if (size <= most.bytes) return;
    throw PolicyError{
        sys::format("{}: {} bytes is more than the most, {}; {}", field, size, to_string(most), advice)};
}

void check_no_nul(std::string_view field, std::string_view text) {
    if (text.find('\0') != std::string_view::npos)
        throw PolicyError{sys::format("{}: {} holds a NUL", field, sys::quoted(text))};
}

Files checked_files(Files files, const Limits& limits) {
    if (files.size() > bounds::files) {
        throw PolicyError{sys::format("files: {} is more than the most, {}; declare their folder with read",
                                      files.size(), bounds::files)};
    }
    Files normal;
    std::size_t bytes = 0;
    for (auto& file : files) {
        auto name = sys::at_place("files", [&] { return policy::check_file_name(file.first); });
        if (collides(normal, name)) {
            throw PolicyError{
                sys::format("files: {} collides with another name; keep one", sys::quoted(file.first))};
        }
        bytes += file.second.size();
        normal.emplace(std::move(name), std::move(file.second));
    }
    if (limits.disk) check_size("files", bytes, *limits.disk, "raise limits.disk, or declare them with read");
    return normal;
}

}  // namespace

void check_names(const Job& job) {
    for (const auto& name : detail::job_names) {
        const std::string& label = job.*name.in_job;
        check_size(name.key, label.size(), bounds::label, "give a shorter name");
        if (!sys::is_utf8(label)) throw PolicyError{sys::format("{}: it is not UTF-8", name.key)};
    }
}

void check_job(const Job& job, const Policy& policy) {
    if (!job.argv.empty() && !job.source.empty()) throw PolicyError{"a job has source or argv, not both"};
    check_size("source", job.source.size(), bounds::source, "pass data in files or as input");
    check_size("input", job.input.size(), bounds::input, "declare the file with read");
    check_size("cwd", job.cwd.size(), {PATH_MAX}, "give a shorter path");
    check_no_nul("cwd", job.cwd);
    check_names(job);
    if (!job.user.empty()) sys::at_place("user", [&] { policy::check_user(job.user); });
    sys::at_place("timeout", [&] { policy::check_limit(job.timeout); });
    sys::at_place("compile_timeout", [&] { policy::check_limit(job.compile_timeout); });
    if (job.expected && policy.limits.output)
        check_size("expected", job.expected->size(), *policy.limits.output, "raise limits.output");

    std::size_t argument_bytes = 0;
    if (!job.argv.empty() && !job.args.empty())
        throw PolicyError{"args: they are for source; put them in argv"};
    for (const auto& argument : job.argv.empty() ? job.args : job.argv) {
        check_no_nul(job.argv.empty() ? "args" : "argv", argument);
        argument_bytes += argument.size() + 1;
    }
    for (const auto& variable : job.env)
        sys::at_place("env", [&] { policy::check_variable(variable.first, variable.second); });
    for (const auto* environment : {&policy.environment, &job.env}) {
        for (const auto& [name, value] : *environment) argument_bytes += name.size() + value.size() + 2;
    }
    check_size("argv and env", argument_bytes, bounds::arguments, "pass data in files or as input");
}

CheckedJob take_checked(Job& job, const Policy& policy) {
    check_job(job, policy);
    return {.files = checked_files(std::move(job.files), policy.limits),
            .limits = policy.limits,
            .stop_on = policy.observe.stop_on,
            .expected = std::move(job.expected),
            .compare = job.compare,
            .streams_stdout = static_cast<bool>(job.on_stdout),
            .streams_stderr = static_cast<bool>(job.on_stderr)};
}

bool collides(const Files& files, const std::string& name) {
    const auto inside = files.lower_bound(name + "/");
    if (inside != files.end() && sys::is_within(inside->first, name)) return true;
    for (auto part = name; part != "."; part = sys::parent_of(part)) {
        if (files.contains(part)) return true;
    }
    return false;
}

std::size_t checked_parallel(std::optional<std::size_t> parallel) {
    const auto most = parallel.value_or(sys::usable_cores());
    if (most == 0 || most > bounds::files)
        throw PolicyError{sys::format("parallel: give from 1 to {}", bounds::files)};
    return most;
}

}  // namespace agentbox::jobs
