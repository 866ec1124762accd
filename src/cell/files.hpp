#pragma once

#include <optional>

#include "cell/private_folder.hpp"
#include "protocol/cell_messages.hpp"

namespace agentbox::cell {

/// Writes the files that the host sends ahead of Start. Nothing if the host lets go of the cell instead.
std::optional<protocol::Start> receive_files(protocol::ChannelFromCell& host, const PrivateFolder& folder);

/// Sends the regular files under start.collect. No other process of the cell may be alive.
void send_files(protocol::ChannelFromCell& host, const protocol::Start& start);

}  // namespace agentbox::cell
