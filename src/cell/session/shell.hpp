#pragma once

#include <memory>
#include <string>

#include "cell/session/step_work.hpp"

namespace agentbox::cell::session {

/// A shell's folder, variables, functions and options, as scripts that bring them back.
struct ShellState {
    std::string settings;
    std::string extras;  ///< These may differ between two shells that a user could not tell apart.
    unsigned last_status = 0;
};

/// A session's bash. If it ends, as by `exit`, the next command starts another with the last state that it
/// wrote. shell_script.hpp describes their exchange.
class Shell {
public:
    std::unique_ptr<StepWork> run(const StepParts& step);

    /// The state after the last command that has ended. Throws PolicyError if the shell could not write it.
    [[nodiscard]] std::shared_ptr<const ShellState> state() const;

    /// Lets go of the process, for the caller to kill, unless it has that state already or `may_have_jobs`.
    void go_back_to(std::shared_ptr<const ShellState> state, bool may_have_jobs);

    /// 0 if there is none.
    [[nodiscard]] pid_t pid() const { return process_ ? process_->tree->worker->live_pid() : 0; }

    // For a branch. A cell with no mounts of its own has other paths than the one that it is copied from.
    [[nodiscard]] std::string export_state(const CellContext& cell) const;
    void import_state(const CellContext& cell, std::string_view exported);

    /// Whether it is there, and waits for its next command.
    [[nodiscard]] bool is_waiting() const { return is_alive() && process_.use_count() == 1; }

private:
    class Work;

    struct Process {
        std::shared_ptr<ProcessTree> tree;
        sys::Fd socket;
    };

    [[nodiscard]] bool is_alive() const { return pid() != 0; }

    std::shared_ptr<Process> process_;
    std::shared_ptr<const ShellState> state_ = std::make_shared<ShellState>();
    bool is_state_current_ = true;
    bool files_were_replaced_ = false;
    bool has_other_state_ = false;  ///< The process is to get `state_` before its next command.
    std::string name_;              ///< The start of the names of its pipes.
};

}  // namespace agentbox::cell::session
