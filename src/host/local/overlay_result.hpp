#pragma once

#include <agentbox/result.hpp>

namespace agentbox::host {

/// Gives a result its overlay's changes, and makes its list of files agree with them.
void set_changes(Result& result, Changes changes);

}  // namespace agentbox::host
