#include "cli/terminal_relay.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "cli/signals.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

constexpr char suspend_key = '\x1a';  // Ctrl-Z
constexpr auto time_to_suspend = std::chrono::seconds{10};
constexpr std::string_view init_says_suspended = "agentbox: the program is suspended\n";

/// Notes come from the cell's init, which is not trusted either.
constexpr std::size_t most_note_bytes = std::size_t{1} << 20U;

constexpr char quit_key = '\x1d';  // Ctrl-]
constexpr int quit_presses = 3;
constexpr auto time_to_quit = std::chrono::seconds{1};

/// A shell sends no signal when it brings a running job to the foreground.
constexpr int foreground_check_milliseconds = 100;

/// A cell has none of the user's own descriptions of terminals, and the filter passes only what xterm draws.
/// So any type that is not in every system's terminfo becomes xterm's.
std::string terminal_type() {
    const char* given = ::secure_getenv("TERM");
    std::string type = given == nullptr || *given == '\0' ? "dumb" : given;
    constexpr std::array<std::string_view, 9> everywhere{
        "dumb", "linux", "screen", "screen-256color", "vt100", "vt102", "vt220", "xterm", "xterm-256color"};
    if (std::ranges::count(everywhere, type) > 0) return type;
    return type.starts_with("screen") || type.starts_with("tmux") ? "screen-256color" : "xterm-256color";
}

/// A descriptor that is readable when a call has something for wait_for.
class CallProgress {
public:
    explicit CallProgress(Call& call) : call_{call}, fd_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {
        if (fd_ < 0) throw std::system_error{errno, std::generic_category(), "cannot wait for the program"};
        call.on_progress([fd = fd_] { ::eventfd_write(fd, 1); });
    }
    ~CallProgress() {
        call_.on_progress(nullptr);
        ::close(fd_);
    }
    CallProgress(const CallProgress&) = delete;
    CallProgress(CallProgress&&) = delete;
    CallProgress& operator=(const CallProgress&) = delete;
    CallProgress& operator=(CallProgress&&) = delete;

    /// Waits for progress, a signal or `keys`, and returns whether that descriptor is readable.
    [[nodiscard]] bool wait_with(int keys) const {
        std::array<pollfd, 2> events{{{keys, POLLIN, 0}, {fd_, POLLIN, 0}}};
        ::poll(events.data(), events.size(), foreground_check_milliseconds);
        eventfd_t ignored = 0;
        ::eventfd_read(fd_, &ignored);
        return events[0].revents != 0;
    }

private:
    Call& call_;
    int fd_;
};

}  // namespace

bool has_terminal() {
    return ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1;
}

TerminalRelay::TerminalRelay(Job& job, const Policy& policy) {
    job.terminal = size_;
    job.keep_input_open = true;
    job.on_stdout = [this](std::string_view bytes) { terminal_.show(bytes); };
    job.on_stderr = [this](std::string_view bytes) {
        if (notes_.size() < most_note_bytes) notes_ += bytes;
    };
    if (policy.environment.contains("TERM")) return;
    job.env["TERM"] = terminal_type();
    const char* colours = ::secure_getenv("COLORTERM");
    if (colours != nullptr && !policy.environment.contains("COLORTERM") &&
        (std::string_view{colours} == "truecolor" || std::string_view{colours} == "24bit"))
        job.env["COLORTERM"] = colours;
}

void TerminalRelay::run(Call& call) {
    const TerminalSignals signals;
    const CallProgress progress{call};
    try {
        for (follow_job_control(call); !call.wait_for(Duration::zero()); follow_job_control(call)) {
            handle_suspension(call);
            if (!terminal_.is_full_screen()) print_notes();
            // A program that asks and never reads must not make this grow.
            if (unsent_keys_.empty()) unsent_keys_ = terminal_.take_answers();
            if (!unsent_keys_.empty() && call.can_write()) call.write(std::exchange(unsent_keys_, {}));
            const bool has_keys = progress.wait_with(terminal_.is_taken() ? STDIN_FILENO : -1);
            pass_size(call);  // First, since the keys were typed at that size.
            if (has_keys) read_keys(call);
        }
    } catch (...) {
        terminal_.release();
        throw;
    }
    terminal_.release();
    print_notes();
}

void TerminalRelay::follow_job_control(Call& call) {
    const bool was_continued = TerminalSignals::take(SIGCONT);
    const bool is_over = caught_signal() != 0 || terminal_.has_closed() || !terminal_.failure().empty();
    if (is_over) stop_.advance(call, SIGHUP);
    if (is_over || !UserTerminal::is_in_foreground()) {
        if (terminal_.is_taken()) terminal_.release();
    } else if (was_continued || !terminal_.is_taken()) {
        terminal_.take();
    }
    if (!TerminalSignals::take(SIGTSTP)) return;
    may_suspend_until_ = Clock::now() + time_to_suspend;
    call.signal(SIGTSTP);
}

void TerminalRelay::pass_size(Call& call) {
    const Terminal now = UserTerminal::size();
    if (now.rows != size_.rows || now.columns != size_.columns) call.resize(size_ = now);
}

/// The program may ignore Ctrl-C, so the user needs keys that it cannot.
void TerminalRelay::read_keys(Call& call) {
    const auto keys = terminal_.read_keys();
    const auto now = Clock::now();
    for (const char key : keys) {
        if (key == suspend_key) may_suspend_until_ = now + time_to_suspend;
        if (key != quit_key || now > first_quit_key_ + time_to_quit) quit_keys_ = 0;
        if (key == quit_key && quit_keys_++ == 0) first_quit_key_ = now;
        if (quit_keys_ == quit_presses) call.cancel();
    }
    unsent_keys_ += keys;
}

/// This process keeps the call's clocks. So only the user may stop it, and a program that stops itself
/// unasked is continued at once.
void TerminalRelay::handle_suspension(Call& call) {
    const auto at = notes_.find(init_says_suspended);
    if (at == std::string::npos) return;
    notes_.erase(at, init_says_suspended.size());
    if (Clock::now() < std::exchange(may_suspend_until_, {})) {
        terminal_.release();
        TerminalSignals::suspend();
        follow_job_control(call);
        pass_size(call);
    }
    call.signal(SIGCONT);
}

void TerminalRelay::note_when_possible(std::string_view text) {
    notes_.append("agentbox: ").append(text) += '\n';
}

void TerminalRelay::print_notes() try {
    const bool is_raw = terminal_.is_taken() && ::isatty(STDERR_FILENO) == 1;
    for (auto end = notes_.find('\n'); end != std::string::npos; end = notes_.find('\n')) {
        const auto line = notes_.substr(0, end + 1);
        notes_.erase(0, end + 1);
        if (line != init_says_suspended) write_to(STDERR_FILENO, is_raw ? line + '\r' : line);
    }
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): there is nowhere else to say it.
}

}  // namespace agentbox::cli
