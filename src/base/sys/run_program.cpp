#include "base/sys/run_program.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"

namespace agentbox::sys {
namespace {

constexpr std::size_t most_printed = 4096;

std::string path_of_program(const std::string& name) {
    const auto folders = host_variable("PATH") + ":/usr/bin:/usr/sbin:/bin:/sbin";
    for (const auto folder : split(folders, ":")) {
        if (auto path = join(folder, name); folder.starts_with('/') && ::access(path.c_str(), X_OK) == 0)
            return path;
    }
    return {};
}

/// A shell reports the status on the pipe, since a host that ignores SIGCHLD, or reaps every child, would
/// lose it.
pid_t spawn_reporting(std::vector<std::string> argv, int output) {
    argv.insert(argv.begin(), {"/bin/sh", "-c", R"("$@" && printf '\0')", "sh"});
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
        ::posix_spawn_file_actions_adddup2(&actions, output, stream);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    ::posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    ::posix_spawnattr_setsigdefault(&attributes, &signals);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t pid = 0;
    const int error =
        ::posix_spawn(&pid, argv[0].c_str(), &actions, &attributes, to_pointers(argv).data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw_failure(error, "start " + argv[4]);
    return pid;
}

}  // namespace

ProgramResult run_program(const std::vector<std::string>& argv,
                          const std::function<void(std::string_view)>& on_line) {
    auto command = argv;
    command.front() = path_of_program(argv.front());
    if (command.front().empty()) return {};
    auto output = make_pipe();
    pid_t pid = spawn_reporting(std::move(command), duplicate(output.write.get()).get());
    output.write.close();
    const auto reap = [&output](const pid_t* child) {
        output.read.close();  // If it is still running, its next line ends it.
        retry([&] { return ::waitpid(*child, nullptr, 0); });
    };
    const std::unique_ptr<pid_t, decltype(reap)> at_the_end{&pid, reap};

    ProgramResult result{.was_found = true};
    std::string line;
    std::array<char, most_printed> buffer{};
    while (const auto count = check(
               retry([&] { return ::read(output.read.get(), buffer.data(), buffer.size()); }), "read")) {
        result.printed.append(buffer.data(), count);
        result.printed.erase(0, result.printed.size() - std::min(result.printed.size(), most_printed));
        for (const char letter : std::string_view{buffer.data(), static_cast<std::size_t>(count)}) {
            if (letter != '\n') line += letter;
            if (letter == '\n' && on_line) on_line(line);
            if (letter == '\n') line.clear();
        }
    }
    result.succeeded = result.printed.ends_with('\0');
    if (result.succeeded) result.printed.pop_back();
    return result;
}

}  // namespace agentbox::sys
