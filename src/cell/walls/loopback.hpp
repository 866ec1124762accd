#pragma once

namespace agentbox::cell {

/// Brings up the only interface of a new network namespace. The kernel gives it its addresses.
void raise_loopback(bool takes_all_addresses);

/// For gVisor, which raises its own loopback. Older releases cannot add to it.
void try_adding_address_of_host_name();

}  // namespace agentbox::cell
