#include "cli/execute.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include <agentbox/agentbox.hpp>

#include <fmt/core.h>

#include "cli/gentle_stop.hpp"
#include "cli/kept_work.hpp"
#include "cli/signals.hpp"
#include "cli/streams.hpp"
#include "cli/terminal_relay.hpp"

namespace agentbox::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_listed = 10;

/// Called before the program runs, so that a mistyped folder does not lose its work.
void check_output_folder(const std::string& folder) {
    Result{}.save_files(folder);
    if (::access(folder.c_str(), W_OK) != 0)
        throw PolicyError{fmt::format("--output: cannot write in {}", folder)};
}

/// The current folder, if the cell can write to it under the same path. Otherwise `--write . -- vim notes`
/// would edit a file of the workspace, which is thrown away.
std::string written_current_folder(const Policy& policy) {
    std::error_code has_gone;
    const auto here = fs::current_path(has_gone);
    const auto shows_here = [&](const ReadPath& folder) {
        const auto inside = here.lexically_relative(folder.at);
        return folder.host == folder.at && !inside.empty() && *inside.begin() != "..";
    };
    return std::ranges::any_of(policy.filesystem.write, shows_here) ? here.native() : "";
}

/// If a name is already taken, the files go to a new subfolder, since they exist nowhere else.
bool save_or_use_subfolder(const Result& result, const std::string& folder, bool overwrite,
                           const ProtectedPaths& protected_paths) try {
    protected_paths.check_saved(folder, result.files);
    result.save_files(folder, overwrite ? Overwrite::yes : Overwrite::no);
    return true;
} catch (const PolicyError& error) {
    std::string spare = fs::path{folder} / "agentbox-XXXXXX";
    if (::mkdtemp(spare.data()) == nullptr) throw;
    result.save_files(spare);
    note(fmt::format("{}{}. The files are in {}", error.what(), overwrite ? "" : " (--overwrite)", spare));
    return false;
}

bool save(const Result& result, const std::string& folder, bool overwrite,
          const ProtectedPaths& protected_paths) try {
    return save_or_use_subfolder(result, folder, overwrite, protected_paths);
} catch (const Error& error) {
    note(error.what());
    keep_files(result);
    return false;
}

/// Tells the user which files were masked or left out. Returns true if any data is missing.
bool note_withheld(const Result& result) {
    std::map<std::string, std::string> masked;
    for (const auto& name : result.files_masked)
        masked[name] = "it holds a secret, or matches a data-loss rule";
    const bool has_masked = note_omitted("masked part of", masked);
    return note_omitted("left out", result.files_omitted) || has_masked;
}

/// Prints violations, most severe first, and scan findings. Called after the program's own output, so that
/// the two are not mixed.
void explain_refusals(const Result& result) {
    std::size_t listed = 0;
    for (const auto& violation : result.violations) {
        const bool is_the_cause = result.outcome == Outcome::stopped && listed == 0;
        const bool may_explain_failure =
            violation.kind == Violation::Kind::limit && result.exit_code.value_or(0) != 0;
        const auto omission = result.files_omitted.find(violation.target);
        const bool is_lost_work = omission != result.files_omitted.end();
        if ((violation.severity > Severity::low || is_the_cause || may_explain_failure || is_lost_work) &&
            ++listed <= most_listed)
            note(is_lost_work ? fmt::format("left out {}: {}", printable(violation.target),
                                            printable(omission->second))
                              : describe(violation));
    }
    if (listed > most_listed) note(fmt::format("blocked {} more; --json lists them", listed - most_listed));
    if (!result.scan || result.scan->approved || result.outcome == Outcome::blocked) return;
    for (const auto& finding : result.scan->findings | std::views::take(most_listed))
        note(fmt::format("flagged line {}: {}", finding.line, finding.reason));
}

/// What ended a program from outside, if anything did.
struct Interruption {
    std::string failure;         ///< Why one of this process's streams failed, if one did.
    bool was_signalled = false;  ///< It was asked to end, so even a status of 0 is no success.
};

/// Every process of the call is dead by its result, and the spawner removes what is left once its host has
/// gone. But somebody must then reap the spawner, which a container's first process often does not. And a
/// later command may want an image or the disk's space at once.
bool can_leave_teardown(const Policy& policy, const Result& result) {
    constexpr ino_t first_pid_namespace = 0xEFFFFFFC;
    struct stat own{};
    return result.outcome == Outcome::exited && result.enforced.isolation == Isolation::container &&
           !policy.filesystem.image && policy.filesystem.storage == Storage::memory &&
           ::stat("/proc/self/ns/pid", &own) == 0 && own.st_ino == first_pid_namespace;
}

/// A stream that fails cancels the program, since its input or output would not be whole.
Result run_to_the_end(Sandbox& box, Job job, bool passes_output, Interruption& interruption) {
    OutputStream out{STDOUT_FILENO};
    OutputStream err{STDERR_FILENO};
    if (passes_output) {
        job.on_stdout = out.callback();
        job.on_stderr = err.callback();
    }
    take_input_if_a_file(job);
    const bool streams_input = job.keep_input_open;
    catch_signals();
    catch_broken_pipes();
    Call call = box.start(std::move(job));
    std::optional<InputForwarder> forwarder;
    if (streams_input) forwarder.emplace(call);
    // Only in a folder of the host could a killed program leave anything half done.
    const bool writes_to_host = !box.policy().filesystem.write.empty();
    GentleStop stop;
    while (!call.wait_for(signal_check)) {
        const int signal = caught_signal();
        if (writes_to_host && (signal == SIGTERM || signal == SIGHUP)) {
            stop.advance(call, signal);
        } else if (signal != 0 || !out.failure().empty() || !err.failure().empty()) {
            call.cancel();
        }
    }
    interruption.was_signalled = stop.has_begun();
    interruption.failure = std::max({forwarder ? forwarder->failure() : "", out.failure(), err.failure()});
    return call.wait();
}

/// Returns nothing, having run nothing, if the isolation level has no terminals.
std::optional<Result> try_on_terminal(Sandbox& box, Job job, const TerminalUse& use,
                                      Interruption& interruption) try {
    TerminalRelay relay{job, box.policy()};
    job.timeout = use.timeout;
    catch_signals();
    catch_broken_pipes();
    Call call = box.start(std::move(job));
    relay.run(call);
    interruption = {relay.failure(), relay.hangup().has_begun()};
    return call.wait();
} catch (const PolicyError& error) {
    if (!std::string_view{error.what()}.starts_with("terminal: ")) throw;
    return std::nullopt;
}

bool print_json(const Result& result) try {
    return write_to(STDOUT_FILENO, result.to_json() + "\n");
} catch (const std::system_error& error) {
    note(error.what());
    return false;
}

}  // namespace

int exit_status(const Result& result, bool is_delivered) {
    if (caught_signal() == SIGPIPE || (result.outcome == Outcome::cancelled && caught_signal() != 0))
        return 128 + caught_signal();
    return result.ok() && !is_delivered ? own_failure : result.exit_status();
}

std::string describe(const Violation& violation) {
    const auto& [kind, target, severity, count, hint] = violation;
    if (kind == Violation::Kind::limit) return fmt::format("reached {}. {}", target, hint);
    return fmt::format("blocked {} {} ({}{}). {}", to_string(kind), target, to_string(severity),
                       count > 1 ? fmt::format(", {} times", count) : "", hint);
}

/// A preset's timeout is for programs that nobody watches, so a person at the keys gets a session's time.
TerminalUse terminal_use(const Policy& policy, const PolicyFlags& policy_flags,
                         const OutputFlags& output_flags) {
    if (output_flags.json || !has_terminal() || ::isatty(STDERR_FILENO) != 1) return {};
    const bool keeps_timeout = policy.preset() == Preset::strict || !UserTerminal::is_in_foreground() ||
                               !policy_flags.leaves_timeout_unset(policy);
    if (keeps_timeout) return {.is_wanted = true};
    return {.is_wanted = true, .timeout = policy.limits.session_lifetime.value_or(bounds::time)};
}

int execute(const Policy& policy, const RecordingFlags& recording, Job job, const OutputFlags& output_flags,
            const ProtectedPaths& protected_paths, const TerminalUse& terminal) {
    output_flags.overlay.check_diff_file(protected_paths);
    const auto& folder = output_flags.output_folder;
    if (folder) protected_paths.check("--output", *folder);
    if (folder) check_output_folder(*folder);
    job.overlay = output_flags.overlay.folder();
    if (!job.argv.empty() && job.overlay.empty() && !folder) job.cwd = written_current_folder(policy);
    Options options = recording.to_options();
    options.single_call = true;
    Sandbox box = recording.open(policy, std::move(options));
    Interruption interruption;
    const auto& failure = interruption.failure;
    job = recording.named(std::move(job));
    auto on_terminal = terminal.is_wanted ? try_on_terminal(box, job, terminal, interruption) : std::nullopt;
    const bool was_interrupted = on_terminal && on_terminal->signal == SIGINT;
    const Result result = on_terminal ? std::move(*on_terminal)
                                      : run_to_the_end(box, std::move(job), !output_flags.json, interruption);
    if (!output_flags.json) explain_refusals(result);

    const bool explains_itself =
        result.outcome == Outcome::exited || result.outcome == Outcome::not_started ||
        result.outcome == Outcome::blocked || result.outcome == Outcome::compile_error || was_interrupted;
    if (!failure.empty()) {
        note(failure);
    } else if (!explains_itself && !output_flags.json && caught_signal() != SIGPIPE) {
        note("the program " + result.summary());
    }
    const bool is_printed = !output_flags.json || (failure.empty() && print_json(result));
    bool is_whole = !folder || !note_withheld(result);
    const bool is_saved = !folder || save(result, *folder, output_flags.overwrite, protected_paths);
    if (result.changes) {
        const OverlayFlags::Ending ending{result.ok() && failure.empty() && !interruption.was_signalled,
                                          output_flags.json && is_printed};
        is_whole = output_flags.overlay.deliver(*result.changes, ending) && is_whole;
    }
    if (caught_signal() != SIGPIPE && (!is_saved || !is_printed || !failure.empty())) return own_failure;
    if (interruption.was_signalled) return 128 + (caught_signal() != 0 ? caught_signal() : SIGHUP);
    if (can_leave_teardown(policy, result)) std::_Exit(exit_status(result, is_whole));
    return exit_status(result, is_whole);
}

namespace {

struct ShellEnding {
    Result result;
    std::string failure;  ///< Why one of this process's streams failed, if one did.
    /// Bash takes a terminal that closes for the end of its input, and may then exit with 0.
    bool lost_its_user = false;
};

ShellEnding run_bash_on_terminal(Session& session, Job job, const Policy& policy) {
    job.env["PS1"] = R"(agentbox:\w\$ )";
    TerminalRelay relay{job, policy};
    job.on_violation = [&relay](const Violation& violation) {
        if (violation.severity > Severity::low) relay.note_when_possible(describe(violation));
    };
    const auto shell = session.spawn(std::move(job));
    relay.run(*shell);
    relay.hangup().await_deadline();  // Bash passes SIGHUP on to its jobs, and does not wait for them.
    return {shell->wait(), relay.failure(), relay.has_closed()};
}

ShellEnding run_bash_on_pipes(Session& session, Job job) {
    const bool had_keyboard = ::isatty(STDIN_FILENO) == 1;
    const auto has_lost_keyboard = [&] { return had_keyboard && ::isatty(STDIN_FILENO) != 1; };
    OutputStream out{STDOUT_FILENO};
    OutputStream err{STDERR_FILENO};
    job.on_stdout = out.callback();
    job.on_stderr = err.callback();
    job.on_violation = [](const Violation& violation) {
        if (violation.severity > Severity::low) note(describe(violation));
    };
    const auto shell = session.spawn(std::move(job));
    InputForwarder forwarder{*shell};
    while (!shell->wait_for(signal_check)) {
        if (caught_signal() != 0 || has_lost_keyboard() || !out.failure().empty() || !err.failure().empty())
            shell->cancel();
    }
    return {shell->wait(), std::max({forwarder.failure(), out.failure(), err.failure()}),
            has_lost_keyboard()};
}

}  // namespace

int run_shell(const Policy& policy, const RecordingFlags& recording, const OverlayFlags& overlay,
              const ProtectedPaths& protected_paths) {
    overlay.check_diff_file(protected_paths);
    Options options = recording.to_options();
    options.single_call = true;
    Sandbox box = recording.open(policy, std::move(options));
    SessionOptions session_options{.overlay = overlay.folder()};
    detail::set_names(session_options, detail::names_of(recording.named(Job{})));
    Session session = box.session(std::move(session_options));
    const bool has_root = !session.exec({.argv = {"true"}}).enforced.namespaces.empty();
    mention_kept_work(folder_of_overlay(overlay.folder()));
    catch_signals();
    catch_broken_pipes();
    const Job bash{.argv = {"bash", "--norc"},
                   .cwd = overlay.folder().empty() ? written_current_folder(policy) : ""};
    const auto [result, failure, lost_its_user] = has_root && has_terminal()
                                                      ? run_bash_on_terminal(session, bash, policy)
                                                      : run_bash_on_pipes(session, bash);
    const bool was_cut_off =
        lost_its_user || caught_signal() != 0 || result.outcome != Outcome::exited || !failure.empty();
    if (!failure.empty()) note(failure);
    if (result.outcome != Outcome::exited) note("the shell " + result.summary());

    bool is_delivered = true;
    if (!overlay.folder().empty()) {
        const OverlayFlags::Ending ending{.succeeded = result.ok() && !was_cut_off,
                                          .must_keep = was_cut_off || overlay.applies(),
                                          .is_interactive = true};
        is_delivered = overlay.deliver(session.changes(), ending);
    }
    const Result last = session.close();
    if (overlay.folder().empty() && was_cut_off) keep_files(last.files.empty() ? result : last);
    if (failure.empty() && caught_signal() != 0) return 128 + caught_signal();
    if (was_cut_off && result.ok()) return caught_signal() != 0 ? 128 + caught_signal() : own_failure;
    return failure.empty() ? exit_status(result, is_delivered) : own_failure;
}

}  // namespace agentbox::cli
