#include "cell/link/worker_link.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/sys/poll_set.hpp"
#include "base/sys/process.hpp"

namespace agentbox::cell {

void WorkerLink::apply_start(const protocol::Start& start) {
    if (::chdir(start.cwd.c_str()) != 0) fail(protocol::Exit::Ending::bad_cwd);
}

void WorkerLink::await_input_file() {
    if (!init_.await()) ::_exit(0);
    take_input_file();
}

void WorkerLink::take_input_file() {
    sys::redirect(init_.take_descriptor().get(), STDIN_FILENO);
    has_input_file_ = true;
}

bool WorkerLink::has_call() const {
    return sys::wait_for(init_.fd(), POLLIN, std::chrono::seconds{0});
}

protocol::Start WorkerLink::await_start() {
    auto message = init_.await();
    if (message && std::holds_alternative<protocol::InputFile>(*message)) {
        take_input_file();
        message = init_.await();
    }
    if (!message) ::_exit(0);
    auto start = std::get<protocol::Start>(std::move(*message));
    apply_start(start);
    return start;
}

void WorkerLink::detach() {
    init_.release();
    pid_ = ::getpid();
}

void WorkerLink::announce_exit(int status) const {
    if (const auto last = plan_.sentinel_descriptor(); last && ::fcntl(*last, F_GETFD) >= 0) ::close(*last);
    if (!announces_exits(plan_) || !is_whole_call_ || ::getpid() != pid_) return;
    sys::block_all_signals();
    if (::sigqueue(1, exit_announcement, {.sival_int = status}) == 0) ::poll(nullptr, 0, 1000);
}

void WorkerLink::fail(const protocol::FromCell& report) {
    init_.send(report);
    ::_exit(1);
}

void WorkerLink::fail(protocol::Exit::Ending ending) {
    fail(protocol::Exit{.ending = ending, .value = static_cast<std::uint8_t>(errno)});
}

}  // namespace agentbox::cell
