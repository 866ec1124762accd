#pragma once

#include "base/protocol/cell_messages.hpp"
#include "cell/init/egress_setup.hpp"

namespace agentbox::cell::session {

/// In a worker: prints a tree, or writes the one on its input. The path is the Start's first argument. A
/// packed folder is its entries alone, and a packed file has the empty path. Throws std::system_error.
void perform_tree_operation(const protocol::Start& start, const Additions& additions);

}  // namespace agentbox::cell::session
