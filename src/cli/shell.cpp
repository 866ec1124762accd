#include "cli/shell.hpp"

#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <fmt/core.h>

#include "cli/execute.hpp"
#include "cli/signals.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

/// While this lives, every key goes to the cell's own terminal.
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

    /// Unread input is dropped: the code can make a terminal type answers, which the next shell would take
    /// for commands.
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

Result converse(Session& session, bool has_terminal) {
    Job job{.argv = {"bash", "--norc"},
            .on_stdout = [](std::string_view bytes) { write_to(STDOUT_FILENO, bytes); },
            .on_stderr = [](std::string_view bytes) { write_to(STDERR_FILENO, bytes); }};
    job.on_violation = [has_terminal](const Violation& violation) {
        if (violation.severity > Severity::low) note(describe(violation) + (has_terminal ? "\r" : ""));
    };
    Terminal size = window();
    if (has_terminal) {
        const char* type = ::secure_getenv("TERM");
        job.env = {{"TERM", type == nullptr ? "dumb" : type}, {"PS1", R"(agentbox:\w\$ )"}};
        job.terminal = size;
    }
    const RawMode raw{has_terminal};
    const auto shell = session.spawn(std::move(job));
    InputPump pump{*shell};
    while (!shell->wait_for(signal_check)) {
        if (caught_signal() != 0) shell->cancel();
        if (const auto now = window(); now.rows != size.rows || now.columns != size.columns)
            shell->resize(size = now);
    }
    pump.throw_if_failed();
    return shell->wait();
}

}  // namespace

int run_shell(const Policy& policy, const RecordingFlags& recording, const OverlayFlags& overlay) {
    overlay.check_diff_file();
    Options options = recording.to_options();
    options.single_call = true;
    Sandbox box = recording.open(policy, std::move(options));
    const Job names = recording.named({});
    Session session = box.session({.overlay = overlay.folder(),
                                   .agent = names.agent,
                                   .tenant = names.tenant,
                                   .task = names.task,
                                   .agent_version = names.agent_version,
                                   .tool = names.tool});
    const bool has_root = session.exec({.argv = {"true"}}).enforced.isolation != Isolation::process;
    catch_signals();
    const Result result =
        converse(session, has_root && ::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1);
    if (result.outcome != Outcome::exited) note("the shell " + result.summary());
    if (!overlay.folder().empty() && !session.is_closed())
        overlay.settle(session.changes(), false, result.outcome == Outcome::exited);
    session.close();
    return exit_status(result);
}

}  // namespace agentbox::cli
