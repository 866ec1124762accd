#pragma once

#include <optional>

#include "cell/private_folder.hpp"
#include "protocol/cell_messages.hpp"

namespace agentbox::cell {

/// Writes the files that the host sends ahead of Start. Nothing if the host lets go of the cell instead.
std::optional<protocol::Start> receive_files(protocol::ChannelFromCell& host, const PrivateFolder& folder);

/// Sends the regular files under start.collect. Every other process of the cell must have been killed, and
/// `await_deaths` is called before any file is touched.
void send_files(protocol::ChannelFromCell& host, const protocol::Start& start, void (*await_deaths)());

}  // namespace agentbox::cell
