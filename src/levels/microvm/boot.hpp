#pragma once

#include <functional>

#include "levels/microvm/vm_messages.hpp"

// What a microVM's first process does before there is a cell.
namespace agentbox::levels {

/// Mounts the kernel's file systems and the inputs, and returns the port to the outer cell.
sys::Fd finish_booting();

void add_entropy(const std::string& bytes);
void set_clock(const vm::Time& time);

/// Fits a plan that was made on the host to this kernel.
void adapt_to_guest(protocol::Plan& plan);

/// Forks a spawner that is an ordinary user with a delegated cgroup, and returns its socket.
sys::Fd start_spawner(const std::function<void()>& run_spawner);

}  // namespace agentbox::levels
