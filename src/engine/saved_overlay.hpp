#pragma once

#include <string>
#include <string_view>

#include "changes/baseline.hpp"
#include "protocol/overlay_record.hpp"

namespace agentbox::engine {

/// The OverlayRecord of these changes, as a member of a tar archive.
std::string record_as_tar_member(const Changes& changes);

/// An archive has the host's files as they were when it was saved. Applying those must not undo what the host
/// has done since. `restored` are the paths that restoring changed, with a NUL after each.
void mark_what_the_host_changed_since(const protocol::OverlayRecord& record, std::string_view restored,
                                      const Changes& changes, changes::Baseline& baseline);

}  // namespace agentbox::engine
