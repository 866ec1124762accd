#pragma once

#include <set>
#include <vector>

#include "base/sys/immovable.hpp"
#include "cell/session/context.hpp"

namespace agentbox::cell::session {

/// Tells a process from a later one that has its pid. Parents sort before their children.
struct ProcessId {
    std::uint64_t started = 0;
    pid_t pid = 0;
    auto operator<=>(const ProcessId&) const = default;
};

/// Stops a session's processes for as long as it lives, so that its files hold still.
class PausedProcesses {
public:
    /// `idle` are left alone.
    PausedProcesses(SessionContext& session, std::set<pid_t> idle);
    ~PausedProcesses();
    AGENTBOX_IMMOVABLE(PausedProcesses);

    /// All but the idle ones.
    [[nodiscard]] const std::set<ProcessId>& all() const { return all_; }

    /// Kills all but the idle ones and `kept`, and waits until none of them can write. Throws HostError if
    /// that takes long.
    void kill_all_but(const std::set<ProcessId>& kept);

private:
    template <class Visit>
    bool any_process(Visit visit);

    SessionContext& session_;
    std::set<pid_t> idle_;
    std::set<ProcessId> all_;
    std::set<ProcessId> stopped_;  ///< Without those that a program had stopped already.
};

}  // namespace agentbox::cell::session
