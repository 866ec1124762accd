#pragma once

#include <vector>

#include "base/protocol/write_messages.hpp"

namespace agentbox::host {

/// Makes a cell's overlays forget the names that they have looked up in the folders of `write`.
///
/// An overlay does not expect the folder below it to change. It goes on showing a replaced file, and a folder
/// that was removed there can neither be listed nor removed. Reconfiguring it, even with no new setting,
/// drops each name that is not in use. Init has given up the right to do that, and this process has it.
class OverlayCaches {
public:
    /// Init sends one message on `socket` and closes it, before the cell has run any program.
    explicit OverlayCaches(sys::Fd socket) : init_{std::move(socket), protocol::Peer::trusted} {}

    /// Does nothing where the kernel refuses. Init then copies more of the host's edits.
    void drop(std::size_t folder);

private:
    protocol::OverlayChannel init_;
    std::vector<sys::Fd> contexts_;
};

}  // namespace agentbox::host
