#pragma once

// Without a pid namespace, a Landlock scope marks which processes belong together: a signal to "every
// process" reaches those in it and no other, at once, however fast they fork.
namespace agentbox::cell {

/// Checks that this process is in a scope that its parent is not in, and throws if not. Then it adopts the
/// scope's orphans, and SIGTERM or the parent's end kills the whole scope.
void end_scope_on_sigterm();

/// Also kills the scope if a child is killed outright, since that child's own processes would be left.
void end_scope_if_a_child_is_killed();

/// Kills every other process of this pid namespace or checked scope.
void kill_all_others();

}  // namespace agentbox::cell
