#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <agentbox/sandbox.hpp>

#include "base/protocol/hide_patterns.hpp"
#include "base/protocol/plan.hpp"
#include "levels/traits.hpp"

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

/// Resolves the host's paths that a cell is to see, as they are now, and refuses those that it must not see.
/// Each function throws PolicyError.
class InputChecker {
public:
    /// `policy` and `plan` must outlive it.
    InputChecker(const Policy& policy, const Options& options, const levels::Traits& level,
                 const protocol::Plan& plan);

    /// The policy's inputs and `more`, in the order to mount them.
    [[nodiscard]] std::vector<protocol::Bind> inputs_with(const std::vector<ReadPath>& more) const;
    /// The policy's folders of `write` and the job's. `inputs` are the job's, whose places they may not have.
    [[nodiscard]] std::vector<protocol::Bind> writes_for(const Job& job,
                                                         const std::vector<protocol::Bind>& inputs) const;
    /// The overlay's real path, or empty if `folder` is.
    [[nodiscard]] std::string overlay_source(const std::filesystem::path& folder) const;
    /// `source` is the path with its links resolved.
    void check_may_be_shown(const ReadPath& path, const std::string& source) const;

private:
    void check_may_be_written(const ReadPath& path, const std::string& source) const;

    const Policy& policy_;
    const levels::Traits& level_;
    const protocol::Plan& plan_;
    std::string signing_key_;
    RecordFiles records_;
};

}  // namespace agentbox::host
