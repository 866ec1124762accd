#include "cli/execute.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <fmt/core.h>
#include <agentbox/agentbox.hpp>

#include <ranges>
#include "cli/kept_work.hpp"
#include "cli/signals.hpp"
#include "cli/streams.hpp"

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

/// If a name is already taken, the files go to a new subfolder, since they exist nowhere else.
bool save_or_set_aside(const Result& result, const std::string& folder, bool overwrite,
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
    return save_or_set_aside(result, folder, overwrite, protected_paths);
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
        if ((violation.severity > Severity::low || is_the_cause) && ++listed <= most_listed)
            note(describe(violation));
    }
    if (listed > most_listed) note(fmt::format("blocked {} more; --json lists them", listed - most_listed));
    if (!result.scan || result.scan->approved || result.outcome == Outcome::blocked) return;
    for (const auto& finding : result.scan->findings | std::views::take(most_listed))
        note(fmt::format("flagged line {}: {}", finding.line, finding.reason));
}

/// A stream that fails cancels the program, since its input or output would not be whole. `failure` says why.
Result run_to_the_end(Sandbox& box, Job job, bool passes_output, std::string& failure) {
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
    std::optional<InputPump> pump;
    if (streams_input) pump.emplace(call);
    while (!call.wait_for(signal_check)) {
        if (caught_signal() != 0 || !out.failure().empty() || !err.failure().empty()) call.cancel();
    }
    failure = std::max({pump ? pump->failure() : "", out.failure(), err.failure()});
    return call.wait();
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
    return fmt::format("blocked {} {} ({}{}). {}", to_string(kind), target, to_string(severity),
                       count > 1 ? fmt::format(", {} times", count) : "", hint);
}

int execute(const Policy& policy, const RecordingFlags& recording, Job job, const Delivery& delivery,
            const ProtectedPaths& protected_paths) {
    delivery.overlay.check_diff_file(protected_paths);
    const auto& folder = delivery.output_folder;
    if (folder) protected_paths.check("--output", *folder);
    if (folder) check_output_folder(*folder);
    job.overlay = delivery.overlay.folder();
    Options options = recording.to_options();
    options.single_call = true;
    Sandbox box = recording.open(policy, std::move(options));
    std::string failure;
    const Result result = run_to_the_end(box, recording.named(std::move(job)), !delivery.json, failure);
    if (!delivery.json) explain_refusals(result);

    const bool explains_itself =
        result.outcome == Outcome::exited || result.outcome == Outcome::not_started ||
        result.outcome == Outcome::blocked || result.outcome == Outcome::compile_error;
    if (!failure.empty()) {
        note(failure);
    } else if (!explains_itself && !delivery.json && caught_signal() != SIGPIPE) {
        note("the program " + result.summary());
    }
    const bool is_printed = !delivery.json || (failure.empty() && print_json(result));
    bool is_whole = !folder || !note_withheld(result);
    const bool is_saved = !folder || save(result, *folder, delivery.overwrite, protected_paths);
    if (result.changes) {
        const OverlayFlags::Ending ending{result.ok() && failure.empty(), delivery.json && is_printed};
        is_whole = delivery.overlay.settle(*result.changes, ending) && is_whole;
    }
    if (caught_signal() != SIGPIPE && (!is_saved || !is_printed || !failure.empty())) return own_failure;
    return exit_status(result, is_whole);
}

}  // namespace agentbox::cli
