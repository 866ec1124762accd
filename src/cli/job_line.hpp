#pragma once

#include <optional>
#include <string>

#include <agentbox/job.hpp>

#include "cli/files.hpp"

// Parses a batch's input, which has one job in JSON on each line.
namespace agentbox::cli {

inline constexpr ByteSize longest_job_line = mebibytes(256);

/// The next line that is not blank, without a byte order mark or white space around it.
std::optional<Line> next_job_line(LineReader& reader);

/// Throws PolicyError.
Job parse_job(const Line& line);

/// Returns the job's id as JSON, or "null" if the line has no valid id.
std::string id_of(const Line& line);

}  // namespace agentbox::cli
