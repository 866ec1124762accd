#pragma once

#include <optional>
#include <string>

#include <agentbox/job.hpp>

#include "cli/line_reader.hpp"

// The lines of a batch's jobs.
namespace agentbox::cli {

inline constexpr ByteSize longest_job_line = mebibytes(256);

/// The next line that is not blank, without a byte order mark or white space around it.
std::optional<Line> next_job_line(LineReader& reader);

/// Throws PolicyError.
Job parse_job(const Line& line);

/// As JSON: null for a line that has none, or a bad one.
std::string id_of(const Line& line);

}  // namespace agentbox::cli
