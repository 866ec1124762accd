#pragma once

#include <string>

#include "cell/init/cell_context.hpp"
#include "cell/observe/notification.hpp"

// Makes malloc fail in a session's interpreter for one block that is larger than limits.memory, so that
// Python raises MemoryError before the kernel would kill it. This is a convenience, and enforces nothing.
//
// RLIMIT_AS and RLIMIT_DATA would add up what is only reserved, as for threads, and would bind the programs
// that the interpreter starts. agentbox_notebook/large_allocations.py has the part that runs in Python.
namespace agentbox::cell {

/// Whether to refuse an mmap or mremap that the filter has found too large. Only the interpreter and its
/// forks are refused, since another program may never touch most of what it asks for.
bool is_allocation_of_interpreter(const CellContext& cell, const Notification& notification);

/// When mmap fails, glibc grows the heap with brk. This maps a page above the caller's heap, to stop that.
void bound_heap(std::uint64_t largest_allocation);

/// The variable that has large_allocations.py bound the heap, and load a filter if init answers no calls.
std::string large_allocations_variable(const protocol::CellPlan& plan, std::uint64_t largest_allocation);

}  // namespace agentbox::cell
