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

/// Throws PolicyError. It sets `id`, as JSON, as soon as that is known.
Job parse_job(const Line& line, std::string& id);

}  // namespace agentbox::cli
