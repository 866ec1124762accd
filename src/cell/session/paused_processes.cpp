#include "cell/session/paused_processes.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace agentbox::cell::session {
namespace {

constexpr auto time_to_pause = std::chrono::milliseconds{500};  // The parent of a vfork cannot stop.
constexpr auto time_to_die = std::chrono::seconds{10};
constexpr auto between_looks = std::chrono::microseconds{200};

// The fields of /proc/PID/stat.
constexpr std::size_t threads_field = 20;
constexpr std::size_t started_field = 22;
constexpr std::size_t memory_field = 23;

/// Freeing a process's memory takes a while longer.
bool can_no_longer_run(const ProcessStat& stat) {
    return stat.number(threads_field) <= 1 && stat.number(memory_field) == 0;
}

}  // namespace

/// Visits parents first, and returns whether `visit` was true of any.
template <class Visit>
bool PausedProcesses::any_process(Visit visit) {
    session_.reap(WNOHANG);  // A traced process waits for init, to stop or to die.
    std::map<ProcessId, ProcessStat> found;
    for (const auto& name : processes_of_cell(session_.cell.plan, session_.proc())) {
        const pid_t pid = std::stoi(name);
        if (pid == ::getpid() || idle_.contains(pid)) continue;
        const ProcessStat stat{session_.proc(), name};
        if (!can_no_longer_run(stat)) found.emplace(ProcessId{stat.number(started_field), pid}, stat);
    }
    bool any = false;
    for (const auto& [id, stat] : found) any = visit(id, stat.state()) || any;
    if (any) std::this_thread::sleep_for(between_looks);
    return any;
}

PausedProcesses::PausedProcesses(SessionContext& session, std::set<pid_t> idle)
    : session_{session}, idle_{std::move(idle)} {
    const auto pause = [this](ProcessId id, char state) {
        const bool is_stopped = state == 'T' || state == 't' || state == 'Z';
        if (!all_.insert(id).second) return !is_stopped;
        if (state == 'T') return false;
        ::kill(id.pid, SIGSTOP);
        stopped_.insert(id);
        return true;
    };
    const auto deadline = sys::Clock::now() + time_to_pause;
    while (any_process(pause) && sys::Clock::now() < deadline) {
    }
}

/// Children go first, so that a shell with job control never finds one stopped.
PausedProcesses::~PausedProcesses() {
    for (auto next = stopped_.rbegin(); next != stopped_.rend(); ++next) ::kill(next->pid, SIGCONT);
}

void PausedProcesses::kill_all_but(const std::set<ProcessId>& kept) {
    const auto kill = [&](ProcessId id, char /*state*/) {
        if (kept.contains(id)) return false;
        stopped_.erase(id);
        ::kill(id.pid, SIGKILL);
        return true;
    };
    const auto deadline = sys::Clock::now() + time_to_die;
    while (any_process(kill)) {
        if (sys::Clock::now() >= deadline)
            throw HostError{"cannot roll back: later processes could not be ended"};
    }
}

}  // namespace agentbox::cell::session
