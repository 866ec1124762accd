#pragma once

#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"

namespace agentbox::cell {

/// Mounts one new tmpfs on all the writable places, and restores the parts of the root that it covers. Given
/// layers, the workspace is an overlay on them, and its upper layer is returned open.
sys::Fd mount_scratch(const protocol::CellPlan& plan, bool executable,
                      const std::vector<sys::Fd>& layers = {});

void mount_terminals();

/// Covers the template's /proc with the cell's own, and returns it open.
sys::Fd mount_proc();

/// Covers the parts of /proc that show the host, or all of it unless it is `visible`.
void mask_proc(const protocol::CellPlan& plan, bool visible);

struct InputTree {
    std::string at;
    sys::Fd tree;
};

/// Attaches each tree, making a place for it even where the root is read-only.
void mount_inputs(const std::vector<InputTree>& inputs);

}  // namespace agentbox::cell
