#pragma once

#include <string>
#include <vector>

#include "base/protocol/plan.hpp"
#include "base/sys/fd.hpp"
#include "model/violations/judge.hpp"

namespace agentbox::cell {

/// The paths that a program may read and write, as it names them.
using View = violations::Places;

/// The kernel's Landlock version, or 0 if it has none that we can use.
int usable_landlock_version();

/// Allows reading under the root, and writing only to the writable places and to devices. `kept` are open
/// folders outside the root that stay readable, and `own` is one that stays writable too. So do the files
/// in `writable_proc`. Any may be -1.
void restrict_paths(const protocol::CellPlan& plan, const View& view, const std::vector<int>& kept, int own,
                    int writable_proc);

/// Gives a worker the rules of restrict_paths, once a late overlay is in place. It stays in init's scope.
void restrict_program_paths(const protocol::CellPlan& plan, const View& view, const std::string& overlay);

/// Allows reading under these paths, and nothing else.
void restrict_to_reading(int version, const std::vector<std::string>& paths);

/// Allows executing `program` and the plan's, and nothing else. Other programs become unreadable too, or the
/// dynamic loader would run them on request.
/// `ruleset` is from `prepare_execution_rules`, which does the slow part.
void restrict_execution(sys::Fd ruleset, const std::string& program);
sys::Fd prepare_execution_rules(const protocol::CellPlan& plan, const View& view);

/// From here on, this process and its descendants can signal and trace only each other.
void enter_signal_scope();

/// For a cell with no root of its own: allows reading the view's paths, and writing only to its writable
/// places and to devices.
void restrict_to_view(const protocol::CellPlan& plan, const View& view);

// Without a pid namespace, a Landlock scope groups a cell's processes: kill(-1) reaches all those in the
// scope and no other, at once, however fast they fork.

/// Throws unless this process is in a scope that its parent is not in. From then on it adopts the scope's
/// orphans, and SIGTERM or the parent's death kills the whole scope.
void end_scope_on_sigterm();

/// Also kills the scope if a signal kills a child, since that child's own processes would be left.
void end_scope_if_a_child_is_killed();

/// Kills every other process of this pid namespace or checked scope.
void kill_all_others();

}  // namespace agentbox::cell
