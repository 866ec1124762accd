#pragma once

#include <agentbox/call.hpp>

#include "c_api/operation.hpp"

namespace agentbox::c_api {

/// The operation of a call or a step. It takes input and signals even before its Call exists.
class CallOperation : public Operation {
public:
    struct Threads {
        Executor start_on{};
        /// For a step that may call tools, since the wait for a tool's reply blocks.
        Executor poll_on{};
        /// For a result that takes long to complete.
        Executor slow_work_on{};
    };

    void start(Job job, Threads threads, std::function<std::shared_ptr<Call>(Job)> start_call);

    std::size_t try_write(std::string_view input);

    /// Runs `action` now, or once the call has started.
    void control(std::function<void(Call&)> action);

private:
    class CallTask;

    Value when_cancelled() override;
    void send_callbacks_to_events(Job& job);
    void set_call(std::shared_ptr<Call> call);
    void report_room_for_input();

    std::mutex call_mutex_;
    std::shared_ptr<Call> call_;
    std::vector<std::function<void(Call&)>> early_controls_;
    bool is_writer_waiting_ = false;
};

}  // namespace agentbox::c_api
