#pragma once

#include <string>
#include <string_view>

#include "base/protocol/overlay_record.hpp"
#include "features/overlay/baseline.hpp"

// An overlay's archive also has the host's files, as they were when it was saved. Restoring it and applying
// the changes must not undo what the host has done since.
namespace agentbox::host {

protocol::OverlayRecord record_of(const Changes& changes, const overlay::Baseline& baseline);

/// Whether the two agree on which files are the cell's.
bool have_same_names(const protocol::OverlayRecord& one, const protocol::OverlayRecord& other);

/// Once the host has changed its folder, an overlay may list names that it cannot open. The host's own
/// files may be private, too. Those are not the cell's work, and the cell cannot read them either.
bool missed_only_the_hosts_files(const Result& tar, const protocol::OverlayRecord& record);

/// A folder that the host has removed lists as empty, though the cell's files in it can still be opened.
/// `listed` is what tar finds, a name to a line. Returns the changes that it lacks, with a NUL after each.
std::string names_that_tar_would_miss(const Changes& changes, std::string_view listed);

std::string as_tar_member(const protocol::OverlayRecord& record);

/// The record that tells the cell what to restore: the saved changes, and what it has itself touched in
/// `upper`. An empty folder is no copy of the one that was saved, and gets every file.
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
