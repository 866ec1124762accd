#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "features/audit/record.hpp"

namespace agentbox::audit {

struct Line {
    std::string place;  ///< "FILE:NUMBER"
    std::string_view text;
    Json record;                 ///< Null unless the text is a JSON object.
    bool is_unfinished = false;  ///< The log ends in it, as when a writer was killed.
};

using LineVisitor = std::function<void(const Line&)>;

/// It is `lost` if there are rotated parts, and the file that follows them is empty or missing.
enum class LogEnd : bool { present, lost };

/// Visits the lines of a log's rotated parts and then its own, as they were when this began.
/// Throws PolicyError if it cannot be read.
LogEnd read_log(const std::filesystem::path& log, const LineVisitor& visit);

}  // namespace agentbox::audit
