#include "base/launcher/helper_process.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"

namespace agentbox::launcher {
namespace {

std::filesystem::path locate_helpers() noexcept {
    Dl_info library{};
    std::error_code error;
    if (::dladdr(reinterpret_cast<void*>(&locate_helpers), &library) == 0) return {};
    return std::filesystem::canonical(library.dli_fname, error).parent_path() / "agentbox";
}

// Found as the library loads: its path may be relative to a folder that the host leaves later.
const std::filesystem::path helpers = locate_helpers();

/// posix_spawn shares the host's memory until exec, so its cost does not grow with the host.
pid_t spawn(const std::string& name, int socket, int host) {
    const auto check_spawn = [&](int error) {
        errno = error;
        sys::check(-error, "start {}/{}", helpers.native(), name);
    };
    posix_spawn_file_actions_t actions;
    check_spawn(::posix_spawn_file_actions_init(&actions));
    const std::unique_ptr<posix_spawn_file_actions_t, int (*)(posix_spawn_file_actions_t*)> free_actions{
        &actions, ::posix_spawn_file_actions_destroy};
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        check_spawn(::posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0));
    }
    check_spawn(::posix_spawn_file_actions_adddup2(&actions, socket, protocol::helper_socket));
    check_spawn(::posix_spawn_file_actions_adddup2(&actions, host, protocol::host_handle));

    posix_spawnattr_t attributes;
    check_spawn(::posix_spawnattr_init(&attributes));
    sigset_t signals;
    sigemptyset(&signals);
    check_spawn(::posix_spawnattr_setsigmask(&attributes, &signals));
    sigfillset(&signals);
    check_spawn(::posix_spawnattr_setsigdefault(&attributes, &signals));
    check_spawn(::posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));

    const std::vector<std::string> argv{name};
    // Bind symbols at once, or each cell would resolve the libraries' symbols again.
    std::vector<std::string> environment{"LD_BIND_NOW=1"};
    if (const auto path = sys::host_variable("LD_LIBRARY_PATH"); !path.empty())
        environment.push_back("LD_LIBRARY_PATH=" + path);
    pid_t pid = 0;
    check_spawn(::posix_spawn(&pid, (helpers / argv.front()).c_str(), &actions, &attributes,
                              sys::to_pointers(argv).data(), sys::to_pointers(environment).data()));
    return pid;
}

}  // namespace

const std::filesystem::path& helper_folder() {
    return helpers;
}

Helper start_helper(const std::string& name) {
    auto [ours, theirs] = sys::make_socket_pair();
    constexpr int above_targets = protocol::host_handle + 1;
    const sys::Fd socket = sys::duplicate(theirs.get(), above_targets);
    const sys::Fd host = sys::duplicate(sys::open_process(::getpid()).get(), above_targets);
    theirs.close();
    return {spawn(name, socket.get(), host.get()), std::move(ours)};
}

}  // namespace agentbox::launcher
