#include "cli/streams.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "cli/signals.hpp"

namespace agentbox::cli {
namespace {

/// A terminal gives EIO once it has hung up, and also to a process in the background.
bool is_lost_terminal(int fd, int error) {
    struct stat status{};
    return error == EIO && ::fstat(fd, &status) == 0 && S_ISCHR(status.st_mode);
}

/// nohup leaves a stream that is open only for writing.
bool is_end_of_input(int error) {
    return error == EBADF || is_lost_terminal(STDIN_FILENO, error);
}

}  // namespace

bool write_unfiltered(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const auto count = ::write(fd, bytes.data(), bytes.size());
        pollfd writable{fd, POLLOUT, 0};
        if (count >= 0) {
            bytes.remove_prefix(count);
        } else if (errno != EAGAIN || ::poll(&writable, 1, -1) < 0) {
            const int error = errno;
            if (error == EINTR && caught_signal() == 0) continue;  // The window has changed its size.
            if (error == EINTR || (error == EPIPE && caught_signal() != 0) || is_lost_terminal(fd, error))
                return false;
            throw std::system_error{error, std::generic_category(), "cannot write the output"};
        }
    }
    return true;
}

bool write_to(int fd, std::string_view bytes) {
    return ::isatty(fd) == 1 ? write_unfiltered(fd, TerminalFilter{}.pass(bytes))
                             : write_unfiltered(fd, bytes);
}

void note(std::string_view text) try {
    write_to(STDERR_FILENO, "agentbox: " + std::string{text} + "\n");
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): there is nowhere else to say it.
}

OutputStream::OutputStream(int fd) : fd_{fd} {
    if (::isatty(fd) == 1) filter_.emplace();
}

OutputStream::~OutputStream() {
    is_open_ = true;  // A signal may have cut a write short.
    if (filter_) write(filter_->finish());
}

OutputCallback OutputStream::callback() {
    return [this](std::string_view bytes) { filter_ ? write(filter_->pass(bytes)) : write(bytes); };
}

void OutputStream::write(std::string_view bytes) try {
    is_open_ = is_open_ && write_unfiltered(fd_, bytes);
} catch (const std::system_error& error) {
    is_open_ = false;
    failure_ = error.what();
}

void take_input_if_a_file(Job& job) {
    job.keep_input_open = true;
    struct stat status{};
    const auto start = ::lseek(STDIN_FILENO, 0, SEEK_CUR);
    if (start < 0 || ::fstat(STDIN_FILENO, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size <= start || static_cast<std::uint64_t>(status.st_size - start) > bounds::input.bytes)
        return;
    job.input.resize(status.st_size - start);
    std::size_t size = 0;
    for (ssize_t count = 1; count > 0 && size < job.input.size(); size += count) {
        count = ::read(STDIN_FILENO, job.input.data() + size, job.input.size() - size);
        if (count < 0)
            return job.input.resize(size);  // The InputForwarder will read on, and report the error.
    }
    job.input.resize(size);
    job.keep_input_open = false;
}

InputForwarder::InputForwarder(Call& call) : call_{call}, stop_{::eventfd(0, EFD_CLOEXEC)} {
    if (stop_ < 0) throw std::system_error{errno, std::generic_category(), "cannot pass on the input"};
    thread_ = std::thread{[this] { forward(); }};
}

InputForwarder::~InputForwarder() {
    call_.close_input();
    ::eventfd_write(stop_, 1);
    thread_.join();
    ::close(stop_);
}

std::string InputForwarder::failure() const {
    return error_ == 0 ? "" : "cannot read the standard input: " + std::generic_category().message(error_);
}

void InputForwarder::forward() {
    // In a shell's background, reading the terminal then fails instead of stopping the whole process.
    sigset_t terminal_input;
    sigemptyset(&terminal_input);
    // SIGALRM must interrupt the thread that writes.
    for (const int signal : {SIGTTIN, SIGALRM}) sigaddset(&terminal_input, signal);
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
        return;  // The call's input has been closed meanwhile.
    }
}

void fill_closed_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
    }
}

}  // namespace agentbox::cli
