#include "cell/init/worker.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "cell/walls/confine.hpp"
#include "cell/walls/privileges.hpp"
#include "cell/walls/users.hpp"

namespace agentbox::cell {
namespace {

/// Searches the call's own PATH as a shell would. Empty if there is no such file.
std::string find_program(const protocol::Start& start) {
    constexpr std::string_view key = "PATH=";
    const std::string& name = start.argv.front();
    if (name.find('/') != std::string::npos) return name;
    std::string not_executable;
    for (const std::string_view variable : start.environment) {
        if (!variable.starts_with(key)) continue;
        for (const auto folder : sys::split(variable.substr(key.size()), ":")) {
            auto path = sys::join(folder, name);
            struct stat status{};
            if (::stat(path.c_str(), &status) != 0 || S_ISDIR(status.st_mode)) continue;
            if (::access(path.c_str(), X_OK) == 0) return path;
            if (not_executable.empty()) not_executable = path;
        }
    }
    return not_executable;
}

}  // namespace

void Worker::separate_from_init(const std::array<int, 3>& streams, Memory memory) {
    int number = 0;
    for (const int stream : streams) sys::redirect(stream, number++);
    sys::close_all_except({init().fd()});
    if (tag_) sys::check(try_set_tag(0, *tag_) ? ::setsid() : -1, "set a step apart");
    if (plan_.has_listener()) {
        init().send(protocol::Ready{}, protocol::descriptor_list(confine_worker(plan_, view_)));
    } else if (tag_) {
        confine_worker(plan_, view_);
    }
    if (plan_.users) keep_only_roots_capabilities();
    // Become dumpable, as exec would, so that init and the program can read its memory and /proc files. It
    // had to wait: a session's other processes must not reach init's descriptors, or a worker that has no
    // filter.
    if (memory == Memory::own) set_dumpable(true);
    sys::unblock_all_signals();
}

void Worker::prepare_start() {
    if (plan_.only_runtime && !tag_) execution_rules_ = prepare_execution_rules(plan_, view_);
}

void Worker::apply_start(const protocol::Start& start) {
    // These two act on the files of every user.
    const bool stays_root =
        start.action == protocol::Action::pack_changes || start.action == protocol::Action::unpack_changes;
    if (!start.late_overlay.empty()) restrict_program_paths(plan_, view_, start.late_overlay);
    if (plan_.users && start.account && !stays_root) become_user(*plan_.users, *start.account);
    if (start.only_this_program && plan_.users) refuse_new_privileges();  // Landlock needs that.
    WorkerLink::apply_start(start);
    // A single call's worker has inherited it. See ForegroundJob.
    if (start.terminal && tag_) sys::check(::ioctl(STDIN_FILENO, TIOCSCTTY, 0), "take the terminal");
    sys::Fd rules = std::move(execution_rules_);
    if (start.only_this_program) {
        if (!rules || start.has_late_folders) rules = prepare_execution_rules(plan_, view_);
        restrict_execution(std::move(rules), find_program(start));
    }
    for (const auto& [resource, value, name] : plan_.limits.program_rlimits)
        set_rlimit(resource, value, name.c_str());
}

void Worker::restore_signals() {
    for (const int signal : {SIGPIPE, SIGXFSZ}) sys::set_signal(signal, SIG_DFL);
}

void Worker::keep_socket_as(int number) {
    sys::redirect(init().fd(), number);
}

void Worker::exec(const protocol::Start& start) {
    const auto program = find_program(start);
    const auto argv = sys::to_pointers(start.argv);
    const auto environment = sys::to_pointers(start.environment);
    ::execve(program.c_str(), argv.data(), environment.data());
    fail(protocol::Exit::Ending::not_started);
}

}  // namespace agentbox::cell
