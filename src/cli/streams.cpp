#include "cli/streams.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace agentbox::cli {
namespace {

/// nohup leaves a stream that is open only for writing. A terminal gives EIO once it has hung up, and to a
/// shell's background.
bool is_end_of_input(int error) {
    struct stat status{};
    return error == EBADF || (error == EIO && ::fstat(STDIN_FILENO, &status) == 0 && S_ISCHR(status.st_mode));
}

}  // namespace

bool write_to(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const auto count = ::write(fd, bytes.data(), bytes.size());
        pollfd writable{fd, POLLOUT, 0};
        if (count >= 0) {
            bytes.remove_prefix(count);
        } else if (errno != EAGAIN || ::poll(&writable, 1, -1) < 0) {
            if (errno == EINTR) return false;
            throw std::system_error{errno, std::generic_category(), "cannot write the output"};
        }
    }
    return true;
}

void note(std::string_view text) {
    write_to(STDERR_FILENO, "agentbox: " + std::string{text} + "\n");
}

InputPump::InputPump(Call& call) : call_{call}, stop_{::eventfd(0, EFD_CLOEXEC)} {
    if (stop_ < 0) throw std::system_error{errno, std::generic_category(), "cannot pass on the input"};
    thread_ = std::thread{[this] { pump(); }};
}

InputPump::~InputPump() {
    call_.close_input();
    ::eventfd_write(stop_, 1);
    thread_.join();
    ::close(stop_);
}

void InputPump::throw_if_failed() const {
    if (error_ != 0)
        throw std::system_error{error_, std::generic_category(), "cannot read the standard input"};
}

void InputPump::pump() {
    // In a shell's background, reading the terminal then fails instead of stopping the whole process.
    sigset_t terminal_input;
    sigemptyset(&terminal_input);
    for (const int signal : {SIGTTIN, SIGALRM})
        sigaddset(&terminal_input, signal);  // The alarm is for the writer.
    ::pthread_sigmask(SIG_BLOCK, &terminal_input, nullptr);

    std::array<char, 65536> buffer{};
    try {
        while (true) {
            std::array<pollfd, 2> events{{{STDIN_FILENO, POLLIN, 0}, {stop_, POLLIN, 0}}};
            if (::poll(events.data(), events.size(), -1) < 0) continue;
            if (events[1].revents != 0) return;
            const auto count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
            if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
            if (count < 0 && !is_end_of_input(errno)) {
                error_ = errno;
                return call_.cancel();
            }
            if (count <= 0 || !call_.write({buffer.data(), static_cast<std::size_t>(count)})) break;
        }
        call_.close_input();
    } catch (const std::runtime_error&) {
        return;  // The input was closed under it.
    }
}

void fill_closed_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
    }
}

}  // namespace agentbox::cli
