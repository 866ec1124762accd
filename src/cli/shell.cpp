#include "cli/shell.hpp"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>
#include <agentbox/agentbox.hpp>

#include "cli/execute.hpp"
#include "cli/kept_work.hpp"
#include "cli/signals.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

/// Puts the user's terminal in raw mode for its lifetime, so that every key goes to the cell's terminal.
class RawMode {
public:
    explicit RawMode(bool wanted) : is_on_{wanted && ::tcgetattr(STDIN_FILENO, &before_) == 0} {
        termios raw = before_;
        ::cfmakeraw(&raw);
        if (is_on_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    }
    RawMode(const RawMode&) = delete;
    RawMode& operator=(const RawMode&) = delete;
    RawMode(RawMode&&) = delete;
    RawMode& operator=(RawMode&&) = delete;

    /// Unread input is dropped: it was meant for the cell, and the user's own shell would run it.
    ~RawMode() {
        if (is_on_) ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &before_);
    }

private:
    termios before_{};
    bool is_on_;
};

Terminal window() {
    winsize size{};
    return ::ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0
               ? Terminal{size.ws_row, size.ws_col}
               : Terminal{};
}

struct Conversation {
    Result result;
    bool was_cut_off = false;  ///< The shell ended without the user's asking.
    std::string failure{};     ///< Why one of this process's streams failed, if one did.
};

Conversation converse(Session& session, bool has_terminal) {
    const bool had_keyboard = ::isatty(STDIN_FILENO) == 1;
    // Bash takes a terminal that closes for the end of its input, and may then exit with 0.
    const auto is_cut_off = [&] {
        return caught_signal() != 0 || (had_keyboard && ::isatty(STDIN_FILENO) != 1);
    };
    const RawMode raw{has_terminal};
    OutputStream out{STDOUT_FILENO,
                     has_terminal ? TerminalFilter::Keys::read : TerminalFilter::Keys::not_read};
    OutputStream err{STDERR_FILENO};
    Job job{.argv = {"bash", "--norc"}, .on_stdout = out.callback(), .on_stderr = err.callback()};
    job.on_violation = [has_terminal](const Violation& violation) {
        if (violation.severity > Severity::low) note(describe(violation) + (has_terminal ? "\r" : ""));
    };
    Terminal size = window();
    if (has_terminal) {
        const char* type = ::secure_getenv("TERM");
        job.env = {{"TERM", type == nullptr ? "dumb" : type}, {"PS1", R"(agentbox:\w\$ )"}};
        job.terminal = size;
    }
    const auto shell = session.spawn(std::move(job));
    InputPump pump{*shell};
    while (!shell->wait_for(signal_check)) {
        if (is_cut_off() || !out.failure().empty() || !err.failure().empty()) shell->cancel();
        if (const auto now = window(); now.rows != size.rows || now.columns != size.columns)
            shell->resize(size = now);
    }
    Conversation ended{shell->wait(), is_cut_off(), std::max({pump.failure(), out.failure(), err.failure()})};
    if (ended.result.outcome != Outcome::exited || !ended.failure.empty()) ended.was_cut_off = true;
    return ended;
}

}  // namespace

int run_shell(const Policy& policy, const RecordingFlags& recording, const OverlayFlags& overlay,
              const ProtectedPaths& protected_paths) {
    overlay.check_diff_file(protected_paths);
    Options options = recording.to_options();
    options.single_call = true;
    Sandbox box = recording.open(policy, std::move(options));
    SessionOptions session_options{.overlay = overlay.folder()};
    detail::set_names(session_options, detail::names_of(recording.named({})));
    Session session = box.session(std::move(session_options));
    const bool has_root = !session.exec({.argv = {"true"}}).enforced.namespaces.empty();
    mention_kept_work(overlay.folder());
    catch_signals();
    catch_broken_pipes();
    const auto [result, was_cut_off, failure] =
        converse(session, has_root && ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1);
    if (!failure.empty()) note(failure);
    if (result.outcome != Outcome::exited) note("the shell " + result.summary());

    bool is_delivered = true;
    if (!overlay.folder().empty()) {
        const OverlayFlags::Ending ending{.succeeded = result.ok() && !was_cut_off,
                                          .must_keep = was_cut_off || overlay.applies(),
                                          .is_interactive = true};
        is_delivered = overlay.settle(session.changes(), ending);
    }
    const Result last = session.close();
    if (overlay.folder().empty() && was_cut_off) keep_files(last.files.empty() ? result : last);
    if (was_cut_off && result.ok()) return caught_signal() != 0 ? 128 + caught_signal() : own_failure;
    return failure.empty() ? exit_status(result, is_delivered) : own_failure;
}

}  // namespace agentbox::cli
