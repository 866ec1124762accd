#pragma once

namespace agentbox::host {

/// Whether this process's user made the other end of a TCP connection on IPv4's loopback. False if the
/// kernel cannot tell.
bool is_from_own_user(int connection);

/// Throws HostError unless the kernel can tell that of the connections to this listener.
void require_socket_owners(int listener);

}  // namespace agentbox::host
