#pragma once

namespace agentbox::languages {

/// Replaces `builtins.print` with one that joins its pieces, since under `python -u` each argument, separator
/// and line end is a system call. It keeps nothing from one call to the next, and writes what it has before
/// it calls the program's code or raises an error.
///
/// Call it before any module can keep the original. On an interpreter that it does not know, it does nothing.
void install_joined_print();

}  // namespace agentbox::languages
