#include "levels/microvm/host/guest_kernel.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <memory>

#include <agentbox/error.hpp>

#include "base/sys/cache.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {
namespace {

/// Runs the script. If it fails, returns the last line that it printed.
std::optional<std::string> run_script(const std::vector<std::string>& argv, const ProgressCallback& tell) {
    auto output = sys::make_pipe();
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
        ::posix_spawn_file_actions_adddup2(&actions, output.write.get(), stream);
    pid_t pid = 0;
    errno =
        ::posix_spawnp(&pid, argv.front().c_str(), &actions, nullptr, sys::to_pointers(argv).data(), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    sys::check(-errno, "start {}", argv.front());
    output.write.close();
    const auto reap = [](const pid_t* child) { sys::retry([&] { return ::waitpid(*child, nullptr, 0); }); };
    const std::unique_ptr<const pid_t, decltype(reap)> at_the_end{&pid, reap};

    const sys::Fd lines = std::move(output.read);
    std::string line;
    std::string last;
    for (char letter = 0; sys::retry([&] { return ::read(lines.get(), &letter, 1); }) == 1;) {
        if (letter != '\n') {
            line += letter;
        } else if (line == "done") {  // A host that ignores SIGCHLD gets no exit status.
            return std::nullopt;
        } else {
            tell(last = sys::escape_controls(std::exchange(line, {})));
        }
    }
    return last;
}

}  // namespace

std::filesystem::path microvm_folder() {
    return sys::cache_folder() / "microvm-1";
}

void prepare_microvm(const std::filesystem::path& helpers, const ProgressCallback& tell) {
    sys::fill_once(microvm_folder(), [&](const std::filesystem::path& folder) {
        if (const auto failure = run_script({"bash", helpers / "prepare-microvm", folder}, tell))
            throw HostError{"cannot prepare the microVM: " + *failure};
    });
    tell(sys::format("the kernel is ready in {}", microvm_folder().native()));
}

}  // namespace agentbox::levels
