#pragma once

#include <map>

#include <agentbox/changes.hpp>

namespace agentbox::overlay {

struct Rename {
    const Change* from;
    unsigned similarity;  ///< As a percentage. Only the same bytes give 100.
};

/// Pairs added files with deleted ones that have the same bytes, or at least half of the same lines.
std::map<const Change*, Rename> find_renames(const Changes& changes);

}  // namespace agentbox::overlay
