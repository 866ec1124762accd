#pragma once

namespace agentbox::cell {

/// Brings up the only interface of a new network namespace. The kernel gives it its addresses.
void raise_loopback(bool takes_all_addresses);

/// Adds 127.0.1.1 under gVisor, which brings up its own loopback. Older releases refuse.
void try_adding_address_of_host_name();

}  // namespace agentbox::cell
