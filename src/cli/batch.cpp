#include "cli/batch.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <utility>

#include <fmt/format.h>

#include <agentbox/agentbox.hpp>

#include "cli/batch_results.hpp"
#include "cli/job_line.hpp"
#include "cli/signals.hpp"
#include "cli/streams.hpp"

namespace agentbox::cli {
namespace {

/// One line on standard error that is redrawn, if that is a terminal.
class Progress {
public:
    Progress(const BatchCounts& counts, std::optional<std::uint64_t> total_bytes);

    [[nodiscard]] bool is_on_terminal() const { return is_on_terminal_; }

    void show();

    /// Erases the line. Call it before printing anything else.
    void clear();

private:
    using Clock = std::chrono::steady_clock;

    const BatchCounts& counts_;
    BatchCounts at_start_;
    std::optional<std::uint64_t> total_bytes_;
    bool is_on_terminal_;
    Clock::time_point began_ = Clock::now();
    std::optional<Clock::time_point> drawn_;
};

constexpr auto redraw_interval = std::chrono::milliseconds{100};
constexpr std::string_view erase_line = "\r\x1B[K";

/// The progress line must not wrap, or it could not be erased.
std::size_t usable_columns() {
    winsize size{};
    return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

/// Such as "12 jobs, 2 failed, 1 not run".
std::string describe_counts(const BatchCounts& counts) {
    return fmt::format("{} job{}, {} failed, {} not run", counts.jobs, counts.jobs == 1 ? "" : "s",
                       counts.failed, counts.not_run);
}

Progress::Progress(const BatchCounts& counts, std::optional<std::uint64_t> total_bytes)
    : counts_{counts},
      at_start_{counts},
      total_bytes_{total_bytes},
      is_on_terminal_{::isatty(STDERR_FILENO) == 1} {}

void Progress::show() {
    const auto now = Clock::now();
    if (!is_on_terminal_ || (drawn_ && now - *drawn_ < redraw_interval)) return;
    drawn_ = now;
    const double seconds = std::chrono::duration<double>{now - began_}.count();
    auto text = describe_counts(counts_);
    if (counts_.jobs > at_start_.jobs)
        text +=
            fmt::format("; {:.1f} a second", static_cast<double>(counts_.jobs - at_start_.jobs) / seconds);
    if (const auto total = std::max(total_bytes_.value_or(0), counts_.bytes);
        total_bytes_ && counts_.bytes > at_start_.bytes) {
        const auto left = static_cast<long>(seconds * static_cast<double>(total - counts_.bytes) /
                                            static_cast<double>(counts_.bytes - at_start_.bytes));
        text += fmt::format("; {}%, {}:{:02} left", 100 * counts_.bytes / total, left / 60, left % 60);
    }
    write_to(STDERR_FILENO, fmt::format("{}{}", erase_line, text.substr(0, usable_columns())));
}

void Progress::clear() {
    if (std::exchange(drawn_, std::nullopt)) write_to(STDERR_FILENO, erase_line);
}

using LineSource = std::function<std::optional<Line>()>;

class Batch {
public:
    Batch(Sandbox& box, const RecordingFlags& recording, BatchResults& batch_results, Progress& progress,
          bool shares_terminal)
        : box_{box},
          recording_{recording},
          batch_results_{batch_results},
          progress_{progress},
          shares_terminal_{shares_terminal} {}

    /// Runs jobs until the lines end or a signal is caught.
    void run(const LineSource& next_line, const MapOptions& options) {
        Results results = box_.map([&] { return next_job(next_line); }, options);
        while (true) {
            if (!await(results)) return;
            if (pending_.empty()) break;
            record_result(results, pending_.front());
            pending_.pop_front();
            progress_.show();
        }
        if (read_error_) std::rethrow_exception(read_error_);
    }

private:
    /// An exception from here becomes one line's error. So a failure to read the file is saved, and thrown
    /// once the running jobs have ended.
    std::optional<Job> next_job(const LineSource& next_line) {
        std::optional<Line> line;
        try {
            line = next_line();
        } catch (const std::exception&) {
            read_error_ = std::current_exception();
        }
        if (!line) return std::nullopt;
        return recording_.named(parse_job(pending_.emplace_back(std::move(*line))));
    }

    /// False on a signal.
    bool await(Results& results) {
        while (caught_signal() == 0 && !results.wait_for(signal_check)) progress_.show();
        return caught_signal() == 0;
    }

    void record_result(Results& results, const Line& job) {
        if (shares_terminal_) progress_.clear();
        try {
            if (const auto result = result_of(results, job)) batch_results_.record(job, *result);
        } catch (const PolicyError& error) {
            refuse(job, error);
        } catch (const HostError& error) {
            require_working_host();
            refuse(job, error);
        }
    }

    /// Throws if no cell can run at all. Every later job would fail too, so the batch stops.
    void require_working_host() {
        try {
            static_cast<void>(box_.exec({.argv = {"true"}}));
        } catch (const PolicyError&) {
            return;  // The policy needs a name for each call, or forbids exec, so the check cannot tell.
        }
    }

    /// A helper that is killed fails every running job, so each job gets a second try.
    std::optional<Result> result_of(Results& results, const Line& job) {
        try {
            return results.next();
        } catch (const HostError&) {
            Call again = box_.start(recording_.named(parse_job(job)));
            while (!again.wait_for(signal_check)) {
                if (caught_signal() != 0) return std::nullopt;
            }
            return again.wait();
        }
    }

    void refuse(const Line& job, const Error& error) {
        progress_.clear();
        note(fmt::format("line {}: {}", job.number, error.what()));
        batch_results_.record_error(job, error.what());
    }

    Sandbox& box_;
    const RecordingFlags& recording_;
    BatchResults& batch_results_;
    Progress& progress_;
    bool shares_terminal_;
    std::deque<Line> pending_;
    std::exception_ptr read_error_;
};

}  // namespace

int run_batch(const Policy& policy, const RecordingFlags& recording, const BatchFlags& flags) {
    const OpenFile file = flags.jobs == "-" ? OpenFile{} : OpenFile{flags.jobs, O_RDONLY};
    LineReader jobs{file.fd(), file.name(), longest_job_line.bytes};
    Options options = recording.to_options();
    options.preload = flags.preload;
    Sandbox box = recording.open(policy, std::move(options));
    BatchResults batch_results{flags.results, digest_of_policy(box.policy(), recording.tools())};
    catch_signals();
    auto first = batch_results.resume(jobs);
    const BatchCounts& counts = batch_results.counts();
    if (counts.jobs > 0) note("resuming after " + describe_counts(counts));

    Progress progress{counts, file.size()};
    try {
        Batch batch{box, recording, batch_results, progress, !flags.results && ::isatty(STDOUT_FILENO) == 1};
        if (counts.not_run > 0)
            batch.run([&] { return batch_results.next_retry(); }, {.parallel = flags.parallel});
        batch_results.save_replacements();
        if (caught_signal() == 0)
            batch.run([&] { return first ? std::exchange(first, std::nullopt) : next_job_line(jobs); },
                      {.parallel = flags.parallel, .has_job = [&] { return jobs.has_more(); }});
    } catch (const std::exception&) {
        progress.clear();
        batch_results.save_replacements();
        throw;
    }
    progress.clear();
    if (caught_signal() != 0) {
        note(fmt::format(
            "stopped after {}. {}", describe_counts(counts),
            flags.results ? "The same command resumes" : "With --results FILE, a batch can resume"));
        return 128 + caught_signal();
    }
    if (progress.is_on_terminal()) note(describe_counts(counts));
    return counts.not_run > 0 ? 1 : 0;
}

}  // namespace agentbox::cli
