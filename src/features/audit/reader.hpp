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
    bool is_unfinished = false;  ///< The log ends inside this line, as when a writer was killed.
};

using LineVisitor = std::function<void(const Line&)>;

/// The end is `lost` if there are rotated parts, but the current file is empty or missing.
enum class LogEnd : bool { present, lost };

/// Visits each line of the rotated parts and then of the current file, as they were when this was called.
/// Throws PolicyError if the log cannot be read.
LogEnd read_log(const std::filesystem::path& log, const LineVisitor& visit);

}  // namespace agentbox::audit
