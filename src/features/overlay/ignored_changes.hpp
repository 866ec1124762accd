#pragma once

#include "features/overlay/ignore_rules.hpp"
#include "features/overlay/outside_diff.hpp"

// What is left to do once an overlay's changes have been sorted into the work and the rest.
namespace agentbox::overlay {

/// Counts a new folder as ignored if all that it holds is, as with a virtualenv that has its own .gitignore.
void ignore_folders_without_work(Changes& work, OutsideDiff& outside);

/// Fills in OutsideDiff::moved_to.
void find_files_moved_out_of_the_diff(const CellView& cell, IgnoreRules& rules, const Changes& work,
                                      OutsideDiff& outside);

/// The sorted paths for Changes::ignored.
std::vector<std::string> ignored_names(const OutsideDiff& outside);

}  // namespace agentbox::overlay
