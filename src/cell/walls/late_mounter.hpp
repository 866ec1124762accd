#pragma once

#include <optional>

#include "base/protocol/failure.hpp"
#include "base/sys/vfork_child.hpp"
#include "cell/walls/mounts.hpp"

namespace agentbox::cell {

/// Gives a spare its inputs and overlay when its call comes.
///
/// Init is confined by then, and cannot mount. So before that it starts a child, which keeps the right to
/// mount and shares init's memory and descriptors. The child is gone before the cell gets any of the call's
/// files or code.
class LateMounter {
public:
    explicit LateMounter(const protocol::CellPlan& plan);

    /// Attaches the folders, and ends the child. Call it once.
    void mount(const CellResources& late, Mounts& mounts);

private:
    void mount_when_resumed(sys::VforkChild& self);

    const protocol::CellPlan& plan_;
    const CellResources* late_ = nullptr;
    Mounts* mounts_ = nullptr;
    std::optional<protocol::Failure> failure_{{.message = "a cell ended while it was given its inputs"}};
    sys::VforkChild child_;
};

}  // namespace agentbox::cell
