#pragma once

#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "model/violations/judge.hpp"

namespace agentbox::cell {

/// What a program may reach, by the paths that it has for them.
using View = violations::Places;

/// The kernel's Landlock version, or 0 if it has none that we can use.
int usable_landlock_version();

/// Allows reading under the root, and writing only to the writable places and to devices.
/// `kept` are open folders, or -1, that stay readable although they are not under the root. `own` is
/// another such, which stays writable too.
void restrict_paths(int version, std::initializer_list<int> kept, int own);

/// Allows reading under these paths, and nothing else.
void restrict_to_reading(int version, const std::vector<std::string>& paths);

/// Allows executing `program` and the plan's, and nothing else. Other programs become unreadable too, or the
/// dynamic loader would run them on request.
void restrict_execution(const protocol::CellPlan& plan, const View& view, const std::string& program);

/// From here on, this process and its descendants can signal and trace only each other.
void enter_signal_scope();

/// With no root of its own: allows reading the view's paths, and writing only to its places and to devices.
void restrict_to_view(const protocol::CellPlan& plan, const View& view);

}  // namespace agentbox::cell
