// A step that has a worker of its own.

#include "cell/session/step_work.hpp"

namespace agentbox::cell::session {
namespace {

class ProgramWork final : public StepWork {
public:
    ProgramWork(const StepParts& step, StandardStreams streams)
        : step_{step}, tree_{step.session.start_tree(step.host, step.start, std::move(streams), step.tag)} {}
    ~ProgramWork() override { step_.session.reassign_to_session(*tree_); }
    AGENTBOX_IMMOVABLE(ProgramWork);

    [[nodiscard]] pid_t signal_target() const override { return tree_->worker->live_pid(); }

    std::optional<protocol::Exit> poll_exit() override {
        const auto status = tree_->worker->status;
        return status ? std::optional{exit_of(*status)} : std::nullopt;
    }

    bool try_stop() override {
        if (kill_each(step_.session.proc(), step_.session.tagged(step_.tag))) return false;
        // One pass over /proc can miss a process that forks and exits, but the listener stays open for it.
        return tree_->worker->status && !tree_->observer.is_listening();
    }

    void complete(protocol::Exit& exit) override {
        // Its one link gives a name to a new file that had none.
        if (step_.start.action == protocol::Action::write_file)
            step_.session.cell.link_calls->disregard(tree_->worker->pid);
        tree_->note_failure_to_start(exit);
    }

private:
    const StepParts& step_;
    std::shared_ptr<ProcessTree> tree_;
};

}  // namespace

std::unique_ptr<StepWork> run_program(const StepParts& step, StandardStreams streams) {
    return std::make_unique<ProgramWork>(step, std::move(streams));
}

}  // namespace agentbox::cell::session
