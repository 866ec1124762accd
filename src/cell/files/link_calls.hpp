#pragma once

#include <sys/types.h>

#include <map>

#include "base/sys/poll_set.hpp"

namespace agentbox::cell {

/// Remembers that programs have asked for hard links. A file can be changed through its new name, and the
/// name removed again, with no event in the file's own folder.
class LinkCalls {
public:
    /// `proc` is the cell's own /proc.
    explicit LinkCalls(int proc) : proc_{proc} {}

    /// Is called before the kernel makes the link.
    void note(pid_t thread);

    /// For a thread whose links are known to give no file a second name.
    void disregard(pid_t thread) { asked_at_.erase(thread); }

    /// Whether a link may have been made since the last time that this was asked.
    [[nodiscard]] bool take();

private:
    void forget_finished();

    int proc_;
    std::map<pid_t, sys::Clock::time_point> asked_at_;
    bool has_finished_any_ = false;
};

}  // namespace agentbox::cell
