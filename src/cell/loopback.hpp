#pragma once

namespace agentbox::cell {

/// Brings up the only interface of a new network namespace. The kernel gives it its addresses.
void raise_loopback(bool takes_all_addresses);

}  // namespace agentbox::cell
