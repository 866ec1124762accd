#include "cli/user_terminal.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <utility>

#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

constexpr auto longest_wait_for_answers = std::chrono::seconds{1};

bool is_raw(const termios& settings) {
    return (settings.c_lflag & (ICANON | ISIG | ECHO)) == 0 && (settings.c_oflag & OPOST) == 0;
}

}  // namespace

Terminal UserTerminal::size() {
    winsize window{};
    const bool is_known =
        ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0 && window.ws_col > 0;
    return is_known ? Terminal{window.ws_row, window.ws_col} : Terminal{};
}

/// A terminal that is not this process's controlling one has no job control.
bool UserTerminal::is_in_foreground() {
    const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
    return foreground <= 0 || foreground == ::getpgrp();
}

void UserTerminal::take() {
    termios settings{};
    if (::tcgetattr(STDIN_FILENO, &settings) != 0) {
        has_closed_ = true;
        return;
    }
    if (!before_) before_ = settings;
    ::cfmakeraw(&settings);
    ::tcsetattr(STDIN_FILENO, TCSADRAIN, &settings);
    write(filter_.enter());
}

void UserTerminal::release() {
    write(filter_.finish());
    const auto before = std::exchange(before_, std::nullopt);
    if (before && is_in_foreground()) {
        discard_late_answers();
        // Unread input is dropped: it was meant for the cell, and the user's own shell would run it.
        ::tcflush(STDIN_FILENO, TCIFLUSH);
        // Raw settings may be those of another such command, which may have put the user's back by now.
        termios now{};
        if (::tcgetattr(STDIN_FILENO, &now) == 0 && (!is_raw(*before) || is_raw(now)))
            ::tcsetattr(STDIN_FILENO, TCSADRAIN, &*before);
    }
}

void UserTerminal::discard_late_answers() {
    const auto deadline = std::chrono::steady_clock::now() + longest_wait_for_answers;
    while (queries_.awaits_terminal() && !has_closed_ && std::chrono::steady_clock::now() < deadline) {
        pollfd keys{STDIN_FILENO, POLLIN, 0};
        if (::poll(&keys, 1, 50) > 0) read_keys();
    }
    queries_ = {};
}

std::string UserTerminal::read_keys() {
    std::array<char, 4096> buffer{};
    const auto count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (count <= 0) {
        has_closed_ = count == 0 || (errno != EINTR && errno != EAGAIN && is_in_foreground());
        return {};
    }
    std::string keys{buffer.data(), static_cast<std::size_t>(count)};
    queries_.note_input(keys);
    return keys;
}

void UserTerminal::write(std::string_view bytes) try {
    if (!write_unfiltered(STDOUT_FILENO, bytes) && ::isatty(STDOUT_FILENO) != 1) has_closed_ = true;
} catch (const std::system_error& error) {
    failure_ = error.what();
}

}  // namespace agentbox::cli
