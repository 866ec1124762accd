#include "cell/session/checkpoints.hpp"

#include <csignal>

namespace agentbox::cell::session {
namespace {

/// Has an interpreter fork, if there is one, and then calls `finish` with the copy, which is null if it
/// failed.
class ForkWork final : public StepWork {
public:
    using Finish = std::function<void(std::shared_ptr<InterpreterProcess>)>;

    ForkWork(const StepParts& step, InterpreterProcess* original, Finish finish)
        : finish_{std::move(finish)} {
        if (original != nullptr) fork_.emplace(step.session, *original, step.start.source);
    }

    void watch(sys::PollSet& events) override {
        if (fork_) fork_->watch(events);
    }

    std::optional<protocol::Exit> poll_exit() override {
        if (fork_ && !fork_->has_ended()) return std::nullopt;
        finish_(fork_ ? fork_->copy() : nullptr);
        return protocol::Exit{};
    }

    /// A copy that comes later finds its socket closed, and exits.
    bool try_stop() override { return true; }

private:
    std::optional<InterpreterFork> fork_;
    Finish finish_;
};

}  // namespace

std::unique_ptr<StepWork> Checkpoints::make(const StepParts& step) {
    InterpreterProcess* python = interpreter_.live();
    return std::make_unique<ForkWork>(step, python, [this, &step, has_python = python != nullptr](auto copy) {
        if (has_python && !copy)
            throw PolicyError{
                "cannot make a checkpoint: the interpreter could not copy itself. The session may be at "
                "limits.processes or limits.memory; raise that, or drop earlier checkpoints"};
        save(step.start.argv.at(0), std::move(copy));
    });
}

void Checkpoints::save(const std::string& name, std::shared_ptr<InterpreterProcess> copy) {
    Saved saved{.files = {}, .processes = {}, .shell = shell_.state(), .interpreter = std::move(copy)};
    saved.has_lost_state = interpreter_.has_lost_state();
    auto idle = waiting_processes();
    if (saved.interpreter) {
        idle.insert(saved.interpreter->process->pid);
        try_set_tag(saved.interpreter->process->pid, session_.tags.next());
    }
    const PausedProcesses paused{session_, std::move(idle)};
    saved.files = files_.save(session_.transient);
    saved.processes = paused.all();
    const auto* python = interpreter_.live();
    std::erase_if(saved.processes, [&](ProcessId id) {
        return id.pid == shell_.pid() || (python != nullptr && id.pid == python->process->pid);
    });
    saved_.insert_or_assign(name, std::move(saved));
}

std::unique_ptr<StepWork> Checkpoints::roll_back(const StepParts& step) {
    const auto found = saved_.find(step.start.argv.at(0));
    if (found == saved_.end()) throw PolicyError{"cannot roll back: this session has no such checkpoint"};
    const Saved& saved = found->second;
    {
        shell_.go_back_to(saved.shell, !saved.processes.empty());
        interpreter_.replace(nullptr, saved.has_lost_state || saved.interpreter);
        auto idle = waiting_processes();
        idle.insert(shell_.pid());
        PausedProcesses paused{session_, std::move(idle)};
        paused.kill_all_but(saved.processes);
        session_.changes.list_everything_next();  // Init may make hard links.
        if (!saved.processes.empty()) files_.move_folders_back(saved.files, session_.transient);
        files_.restore(saved.files, session_.transient);
    }
    const bool has_python = saved.interpreter != nullptr;
    return std::make_unique<ForkWork>(step, saved.interpreter.get(),
                                      [this, has_python, has_lost_state = saved.has_lost_state](auto copy) {
                                          if (has_python && !copy)
                                              throw PolicyError{
                                                  "the files and the shell were rolled back, but Python's "
                                                  "variables are lost: the checkpoint's "
                                                  "copy of the interpreter was killed, or the session is at "
                                                  "limits.processes or limits.memory"};
                                          interpreter_.replace(std::move(copy), has_lost_state);
                                      });
}

void Checkpoints::drop(const std::vector<std::string>& names) {
    for (const auto& name : names) {
        const auto dropped = saved_.extract(name);
        const auto copy = dropped ? dropped.mapped().interpreter : nullptr;
        if (copy && copy->process->live_pid() != 0) ::kill(copy->process->pid, SIGKILL);
    }
}

void Checkpoints::keep_hosts_versions() {
    std::vector<SavedFiles*> all;
    all.reserve(saved_.size());
    for (auto& [name, saved] : saved_) all.push_back(&saved.files);
    files_.keep_hosts_versions(all, session_.transient);
}

std::set<pid_t> Checkpoints::waiting_processes() const {
    std::set<pid_t> processes;
    for (const auto& [name, saved] : saved_) {
        if (saved.interpreter && !saved.interpreter->process->status)
            processes.insert(saved.interpreter->process->pid);
    }
    return processes;
}

}  // namespace agentbox::cell::session
