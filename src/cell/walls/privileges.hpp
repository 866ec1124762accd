#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <vector>

#include "base/protocol/layout.hpp"

namespace agentbox::cell {

/// In a new user namespace, maps the cell's user and group to the given ones outside it.
void map_identity(unsigned outer_user, unsigned outer_group, unsigned inner = layout::user_id);

/// Leaves only `kept` in the bounding set. That takes a capability: call it before drop_capabilities.
void drop_bounding_set(const std::vector<int>& kept = {});

/// Gives up every other capability, and checks that they are gone.
void keep_only_capabilities(const std::vector<int>& kept);

void refuse_new_privileges();

/// Gives up every capability and the means to gain one, and checks that they are gone.
void drop_capabilities();

/// Does both of the above, in a process that may hold any capabilities or none.
void drop_all_privileges();

/// A process that is not dumpable cannot be traced, nor its /proc files opened, by others of its user.
void set_dumpable(bool dumpable);

/// Sets the soft and hard limits to `value`, or to the hard limit if that is lower already.
void set_rlimit(int resource, std::uint64_t value, const char* name);

}  // namespace agentbox::cell
