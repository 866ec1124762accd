#pragma once

#include <sys/types.h>

#include <cstdint>
#include <set>

#include "base/sys/fd.hpp"

namespace agentbox::cell {

/// Where the kernel is asked about sockets. Open it before the program's filter is loaded.
sys::Fd open_socket_diagnostics();

/// The bytes in the buffers of all sockets of this network namespace, even those that no process holds.
/// `held` are those that the cell's processes do. If the kernel cannot tell, each of them counts as full.
std::uint64_t memory_of_all_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held);

/// Of `held` alone, for a cell in the host's network, which has only Unix sockets.
std::uint64_t memory_of_own_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held);

}  // namespace agentbox::cell
