#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/sandbox.hpp>

#include "base/protocol/hide_patterns.hpp"

namespace agentbox::host {

/// The files in which a Sandbox keeps its records: the audit log with its rotated parts, and the store of
/// agents with SQLite's files beside it. They tell of other calls, so no cell may see them.
///
/// More of them appear while a cell lives, so they cannot be hidden by name. Their folder can.
class RecordFiles {
public:
    RecordFiles(const Policy& policy, const Options& options);

    /// Describes the record file, if any, that a cell would see under the real path `source`.
    [[nodiscard]] std::optional<std::string> shown_by(const std::filesystem::path& source,
                                                      const protocol::HidePatterns& hiding) const;

    /// Describes the record file, if any, that `path` names.
    [[nodiscard]] std::optional<std::string> named_by(const std::filesystem::path& path) const;

private:
    struct Record {
        std::string what;
        std::filesystem::path path;
    };

    std::vector<Record> records_;
};

}  // namespace agentbox::host
