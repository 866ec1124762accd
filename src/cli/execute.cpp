#include "cli/execute.hpp"

#include <unistd.h>

#include <fmt/core.h>
#include <agentbox/agentbox.hpp>

#include <ranges>
#include "cli/signals.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_listed = 10;

/// Before the program runs, so that its work is not lost to a slip in the folder's name.
void check_output_folder(const std::string& folder) {
    Result{}.save_files(folder);
    if (::access(folder.c_str(), W_OK) != 0)
        throw PolicyError{fmt::format("--output: cannot write in {}", folder)};
}

/// Where a name is in the way, the files go to a new folder inside, since they exist nowhere else.
bool save(const Result& result, const std::string& folder, bool overwrite) {
    std::size_t listed = 0;
    for (const auto& [name, reason] : result.files_omitted) {
        if (++listed <= most_listed) note(fmt::format("left out {}: {}", printable(name), reason));
    }
    if (listed > most_listed) note(fmt::format("left out {} more", listed - most_listed));
    try {
        result.save_files(folder, overwrite ? Overwrite::yes : Overwrite::no);
        return true;
    } catch (const PolicyError& error) {
        std::string spare = fs::path{folder} / "agentbox-XXXXXX";
        if (::mkdtemp(spare.data()) == nullptr) throw;
        result.save_files(spare);
        note(
            fmt::format("{}{}. The files are in {}", error.what(), overwrite ? "" : " (--overwrite)", spare));
        return false;
    }
}

/// After the program's own output, so that the two are not mixed. The most severe come first.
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

Result run_to_the_end(Sandbox& box, Job job) {
    job.keep_input_open = true;
    catch_signals();
    Call call = box.start(std::move(job));
    InputPump pump{call};
    while (!call.wait_for(signal_check)) {
        if (caught_signal() != 0) call.cancel();
    }
    pump.throw_if_failed();
    return call.wait();
}

}  // namespace

int exit_status(const Result& result) {
    return result.outcome == Outcome::cancelled && caught_signal() != 0 ? 128 + caught_signal()
                                                                        : result.exit_status();
}

std::string describe(const Violation& violation) {
    const auto& [kind, target, severity, count, hint] = violation;
    return fmt::format("blocked {} {} ({}{}). {}", to_string(kind), target, to_string(severity),
                       count > 1 ? fmt::format(", {} times", count) : "", hint);
}

int execute(const Policy& policy, const RecordingFlags& recording, Job job, const Delivery& delivery) {
    if (delivery.output_folder) check_output_folder(*delivery.output_folder);
    delivery.overlay.check_diff_file();
    job.overlay = delivery.overlay.folder();
    if (!delivery.json) {
        const auto pass_to = [](int fd) {
            return [fd, open = true](std::string_view bytes) mutable { open = open && write_to(fd, bytes); };
        };
        job.on_stdout = pass_to(STDOUT_FILENO);
        job.on_stderr = pass_to(STDERR_FILENO);
    }
    Options options = recording.to_options();
    options.single_call = true;
    Sandbox box = recording.open(policy, std::move(options));
    const Result result = run_to_the_end(box, recording.named(std::move(job)));
    if (!delivery.json) explain_refusals(result);

    const bool explains_itself =
        result.outcome == Outcome::exited || result.outcome == Outcome::not_started ||
        result.outcome == Outcome::blocked || result.outcome == Outcome::compile_error;
    if (delivery.json) {
        write_to(STDOUT_FILENO, result.to_json() + "\n");
    } else if (!explains_itself) {
        note("the program " + result.summary());
    }
    const bool is_saved =
        !delivery.output_folder || save(result, *delivery.output_folder, delivery.overwrite);
    if (result.changes) delivery.overlay.settle(*result.changes, delivery.json, result.ok());
    return is_saved ? exit_status(result) : own_failure;
}

}  // namespace agentbox::cli
