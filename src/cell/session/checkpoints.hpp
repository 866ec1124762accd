#pragma once

#include <map>
#include <string>

#include "cell/files/own_files.hpp"
#include "cell/session/interpreter.hpp"
#include "cell/session/paused_processes.hpp"
#include "cell/session/shell.hpp"

namespace agentbox::cell::session {

/// A session's checkpoints. The host names them, and sends no Python step while one is made or restored.
class Checkpoints {
public:
    Checkpoints(SessionContext& session, Interpreter& interpreter, Shell& shell)
        : session_{session}, interpreter_{interpreter}, shell_{shell}, files_{session.cell} {}

    std::unique_ptr<StepWork> make(const StepParts& step);
    std::unique_ptr<StepWork> roll_back(const StepParts& step);
    void drop(const std::vector<std::string>& names);

    /// See OwnFiles::keep_hosts_versions.
    void keep_hosts_versions();
    void mark_copies_of_host(Listing& listing) const { files_.mark_copies_of_host(listing); }

    /// The copies of the interpreter, which do nothing until a rollback.
    [[nodiscard]] std::set<pid_t> waiting_processes() const;

private:
    struct Saved {
        SavedFiles files;
        std::set<ProcessId> processes;  ///< Those that a rollback leaves running.
        std::shared_ptr<const ShellState> shell;
        std::shared_ptr<InterpreterProcess> interpreter;
        bool has_lost_state = false;
    };

    void save(const std::string& name, std::shared_ptr<InterpreterProcess> copy);

    SessionContext& session_;
    Interpreter& interpreter_;
    Shell& shell_;
    OwnFiles files_;
    std::map<std::string, Saved> saved_;
};

}  // namespace agentbox::cell::session
