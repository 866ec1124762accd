#pragma once

#include <string>
#include <string_view>

#include <agentbox/result.hpp>

#include "base/protocol/overlay_record.hpp"
#include "features/overlay/baseline.hpp"

// An overlay's archive also has the host's files, as they were when it was saved. Restoring it and applying
// the changes must not undo what the host has done since.
namespace agentbox::host {

protocol::OverlayRecord record_of(const Changes& changes, const overlay::Baseline& baseline);

/// Whether two records agree on which files are the cell's.
bool have_same_names(const protocol::OverlayRecord& one, const protocol::OverlayRecord& other);

/// Whether tar failed only on the host's files, which is harmless: they are not the cell's work, and the cell
/// cannot read them either. Such files may be private, or stale names that an overlay still lists after the
/// host has changed its folder.
bool missed_only_the_hosts_files(const Result& tar, const protocol::OverlayRecord& record);

/// Returns the changed paths that are missing from `listed` (tar's listing, one name per line), each followed
/// by a NUL. A folder that the host has removed lists as empty, though the cell's files in it can be opened.
std::string names_that_tar_would_miss(const Changes& changes, std::string_view listed);

std::string as_tar_member(const protocol::OverlayRecord& record);

/// Returns the record that tells the cell what to restore: the saved changes, and what the cell has touched
/// in `upper`. If the host's folder is empty, it is not a copy of the saved one, so every file is restored.
protocol::OverlayRecord choose_what_to_restore(protocol::OverlayRecord saved, overlay::Tree upper,
                                               const overlay::Baseline& baseline);

/// The members of an archive that such a record does not need, a name to a line, for tar's --exclude-from.
/// They are the host's files, which may not fit in the cell. `listed` is tar's verbose list, in C's quoting.
std::string members_to_pass_over(const protocol::OverlayRecord& record, std::string_view listed);

/// Tells the baseline which versions the restored files came from. `restored` are the paths that restoring
/// changed, with a NUL after each.
void note_restored_versions(const protocol::OverlayRecord& saved, std::string_view restored,
                            overlay::Tree upper, overlay::Baseline& baseline);

}  // namespace agentbox::host
