#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/grants.hpp>
#include <agentbox/result.hpp>

#include "cli/line_reader.hpp"
#include "cli/results_file.hpp"
#include "cli/retry_queue.hpp"

namespace agentbox::cli {

struct Tally {
    std::uint64_t jobs = 0;
    std::uint64_t not_run = 0;
    std::uint64_t failed = 0;  ///< They ran, and were not ok or did not pass.
    std::uint64_t bytes = 0;   ///< Of the jobs' file, up to the end of the last of them.
};

/// Of all that decides what a job may do: the policy, and what each tool gets of it.
std::string digest_of_policy(const Policy& policy, const std::vector<Manifest>& tools);

/// A batch's results: one line for each job, in the jobs' order. So a file of them also says where to resume.
class Ledger {
public:
    /// With no path, it writes to standard output. `policy` is from digest_of_policy.
    Ledger(const std::optional<std::string>& path, std::string policy);

    /// Reads past the jobs that have their lines. Throws PolicyError, having changed nothing, if the results
    /// are not those of these jobs and this policy. Returns the job whose result was cut short, if one was.
    std::optional<Line> resume(LineReader& jobs);

    /// The next job whose line is an error. These are recorded first, in order, each in place of its error.
    std::optional<Line> next_retry() { return retries_.take(); }

    void record(const Line& job, const Result& result);
    void record_error(const Line& job, const std::string& error);

    /// Writes the lines that take the place of errors. That copies the file, so they are gathered first.
    void save_replacements();

    [[nodiscard]] const Tally& tally() const { return tally_; }

private:
    using Clock = std::chrono::steady_clock;

    struct EarlierError {
        std::uint64_t number = 0;  ///< Of its line in the results.
        std::size_t hash = 0;      ///< Of its text.
    };

    bool accept(const ResultsFile& file, const Line& job, const Line& earlier);
    void write(const Line& job, std::string_view rest);

    std::optional<ResultsFile> file_;
    std::string policy_;
    Tally tally_;
    RetryQueue retries_;
    std::deque<EarlierError> earlier_errors_;
    std::map<std::uint64_t, std::string> replacements_;
    std::size_t replacement_bytes_ = 0;
    Clock::time_point next_save_;
};

}  // namespace agentbox::cli
