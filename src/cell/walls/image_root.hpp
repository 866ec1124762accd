#pragma once

#include <set>
#include <string>
#include <vector>

#include "cell/walls/mounts.hpp"

namespace agentbox::cell {

/// Pivots into a new overlay on the image, and brings along /dev, /proc and agentbox's own folder. The root
/// is still writable afterwards. It fills in `root`, `made` and `hosts`.
void enter_image_root(const protocol::CellPlan& plan, Storage& storage, const CellResources& resources,
                      Mounts& mounts);

/// The folders of an image's root that a program may write in.
std::vector<std::string> writable_places_in_image(const protocol::CellPlan& plan);

/// Adds a path to `made` if it does not exist, and likewise the folders around it.
void note_if_missing(std::string path, std::set<std::string>& made);

}  // namespace agentbox::cell
