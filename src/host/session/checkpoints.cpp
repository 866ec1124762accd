// The host's side of checkpoints. Their contents never leave the cell.

#include "base/sys/errors.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox::host {

Result SessionImpl::run_state_operation(StateOperation operation, std::vector<std::string> checkpoints) {
    const auto action = operation.action;
    const bool needs_interpreter =
        action == protocol::Action::checkpoint || action == protocol::Action::rollback;
    Submission step =
        prepare({.argv = std::move(checkpoints), .timeout = std::chrono::hours{6}}, std::move(operation),
                needs_interpreter ? std::optional{RecordLabel{name_of(action)}} : std::nullopt);
    if (needs_interpreter) step.limit = state_->interpreter;
    Result result = submit(std::move(step)).call.wait();
    if (result.ok()) return result;
    state_->throw_if_closed();
    throw PolicyError{sys::format("the session's state could not be copied; the step {}", result.summary())};
}

Checkpoint SessionImpl::checkpoint() {
    refuse_in_tool("checkpoint");
    if (const auto dropping = drop_released_checkpoints()) dropping->wait();
    std::shared_ptr<const std::string> name;
    {
        const std::lock_guard lock{checkpoints_mutex_};
        if (checkpoints_.size() >= bounds::checkpoints)
            throw PolicyError{sys::format("a session holds at most {} checkpoints; let go of one first",
                                          bounds::checkpoints)};
        name = std::make_shared<std::string>(std::to_string(++checkpoints_made_));
        checkpoints_[*name] = name;
    }
    run_state_operation({protocol::Action::checkpoint}, {*name});
    return Checkpoint{std::move(name)};
}

void SessionImpl::rollback(const Checkpoint& checkpoint) {
    refuse_in_tool("rollback");
    const auto name = checkpoint.name_;
    {
        const std::lock_guard lock{checkpoints_mutex_};
        const auto known = name ? checkpoints_.find(*name) : checkpoints_.end();
        if (known == checkpoints_.end() || known->second.lock() != name)
            throw PolicyError{"rollback: this checkpoint was not made by this session"};
    }
    run_state_operation({protocol::Action::rollback}, {*name});
    unreported_->forget_all();
}

/// A Checkpoint may be destroyed anywhere, as by Python's collector, so the cell learns of it only here.
std::shared_ptr<Call> SessionImpl::drop_released_checkpoints() {
    Job job;
    {
        const std::lock_guard lock{checkpoints_mutex_};
        for (const auto& [name, handle] : checkpoints_) {
            if (handle.expired()) job.argv.push_back(name);
        }
        for (const auto& name : job.argv) checkpoints_.erase(name);
    }
    if (job.argv.empty()) return nullptr;
    return keep_running(
        submit(prepare(std::move(job), StateOperation{protocol::Action::drop_checkpoints}, std::nullopt)));
}

}  // namespace agentbox::host
