#pragma once

// Without a pid namespace, a Landlock scope groups a cell's processes: kill(-1) reaches all those in the
// scope and no other, at once, however fast they fork.
namespace agentbox::cell {

/// Throws unless this process is in a scope that its parent is not in. From then on it adopts the scope's
/// orphans, and SIGTERM or the parent's death kills the whole scope.
void end_scope_on_sigterm();

/// Also kills the scope if a signal kills a child, since that child's own processes would be left.
void end_scope_if_a_child_is_killed();

/// Kills every other process of this pid namespace or checked scope.
void kill_all_others();

}  // namespace agentbox::cell
