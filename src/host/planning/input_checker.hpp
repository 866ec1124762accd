#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "host/planning/record_files.hpp"
#include "levels/traits.hpp"

namespace agentbox::host {

/// Resolves the host's paths that a cell is to see, as they are now, and refuses those that it must not see.
/// Each function throws PolicyError.
class InputChecker {
public:
    /// `policy` and `plan` must outlive it.
    InputChecker(const Policy& policy, const Options& options, const levels::Traits& level,
                 const protocol::Plan& plan);

    /// The policy's inputs and `more`, in the order to mount them.
    [[nodiscard]] std::vector<protocol::Bind> inputs_with(const std::vector<ReadPath>& more) const;
    /// The overlay's real path, or empty if `folder` is.
    [[nodiscard]] std::string overlay_source(const std::filesystem::path& folder) const;
    /// `source` is the path with its links resolved.
    void check_may_be_shown(const ReadPath& path, const std::string& source) const;

private:
    const Policy& policy_;
    const levels::Traits& level_;
    const protocol::Plan& plan_;
    std::string signing_key_;
    RecordFiles records_;
};

}  // namespace agentbox::host
