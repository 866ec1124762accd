#pragma once

#include <optional>
#include <string>

#include <agentbox/result.hpp>

#include "cli/line_reader.hpp"
#include "cli/open_file.hpp"

namespace agentbox::cli {

struct Tally {
    std::uint64_t jobs = 0;
    std::uint64_t not_run = 0;
    std::uint64_t failed = 0;  ///< They ran, and were not ok or did not pass.
    std::uint64_t bytes = 0;   ///< Of the jobs' file, up to the end of the last of them.
};

/// A batch's results: one line for each job, in the jobs' order. So a file of them also says where to resume.
class Ledger {
public:
    /// With no path, it writes to standard output.
    explicit Ledger(const std::optional<std::string>& path);

    /// Reads past the jobs that have their results. Throws PolicyError, having changed nothing, if the
    /// results are not those of these jobs. Returns the job whose result was cut short, if one was.
    std::optional<Line> resume(LineReader& jobs);

    void record(const Line& job, const Result& result);
    void record_error(const Line& job, const std::string& error);

    [[nodiscard]] const Tally& tally() const { return tally_; }

private:
    bool accept(const Line& job, const Line& earlier);
    void append(const Line& job, std::string_view rest);

    std::optional<OpenFile> file_;
    Tally tally_;
};

}  // namespace agentbox::cli
