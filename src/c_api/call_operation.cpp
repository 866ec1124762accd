#include "c_api/call_operation.hpp"

#include <csignal>
#include <utility>

#include "c_api/handler.hpp"

namespace agentbox::c_api {

class CallOperation::CallTask : public Task {
public:
    CallTask(CallOperation& operation, std::shared_ptr<Call> call, const Threads& threads, bool has_overlay)
        : operation_{operation}, call_{std::move(call)}, slow_work_on_{threads.slow_work_on} {
        poll_on = threads.poll_on;
        if (has_overlay) take_on = slow_work_on_;  // Call::wait compares the overlay with its folder.
    }

    void on_progress(std::function<void()> wake) override { call_->on_progress(std::move(wake)); }
    void cancel() override { call_->cancel(); }

    bool poll() override {
        constexpr std::size_t most_quick_parts = 500;
        const ReplyCondition condition{[this] { return call_->has_ended(); }};
        if (!call_->wait_for(Duration::zero())) {
            operation_.report_room_for_input();
            return false;
        }
        if (take_on) return true;
        result_ = call_->wait();
        if (result_->files.size() + result_->requests.size() > most_quick_parts) take_on = slow_work_on_;
        return true;
    }

    Value take() override { return to_value(result_ ? std::move(*result_) : call_->wait()); }

private:
    CallOperation& operation_;
    std::shared_ptr<Call> call_;
    Executor slow_work_on_;
    std::optional<Result> result_;
};

void CallOperation::start(Job job, Threads threads, std::function<std::shared_ptr<Call>(Job)> start_call) {
    send_callbacks_to_events(job);
    const auto start_on = std::exchange(threads.start_on, nullptr);
    begin(start_on,
          [this, job = std::move(job), threads = std::move(threads),
           start_call = std::move(start_call)]() mutable -> Begun {
              const bool has_overlay = !job.overlay.empty();
              auto call = start_call(std::move(job));
              set_call(call);
              return std::make_shared<CallTask>(*this, std::move(call), threads, has_overlay);
          });
}

/// The callbacks run only while this operation polls the Call.
void CallOperation::send_callbacks_to_events(Job& job) {
    const auto output_as = [this](int kind) {
        return [this, kind](std::string_view bytes) { emit({kind, bytes_value(std::string{bytes})}); };
    };
    if (job.on_stdout) job.on_stdout = output_as(AGENTBOX_STDOUT);
    if (job.on_stderr) job.on_stderr = output_as(AGENTBOX_STDERR);
    if (job.on_violation)
        job.on_violation = [this](const Violation& violation) {
            emit({AGENTBOX_VIOLATION, to_value(violation)});
        };
}

void CallOperation::set_call(std::shared_ptr<Call> call) {
    {
        const std::lock_guard lock{call_mutex_};
        call_ = std::move(call);
        for (const auto& action : std::exchange(early_controls_, {})) action(*call_);
    }
    report_room_for_input();
}

void CallOperation::report_room_for_input() {
    const std::lock_guard lock{call_mutex_};
    if (!is_writer_waiting_ || !call_->can_write()) return;
    is_writer_waiting_ = false;
    emit({AGENTBOX_WRITABLE});
}

std::size_t CallOperation::try_write(std::string_view input) {
    const std::lock_guard lock{call_mutex_};
    if (has_ended()) return input.size();
    const auto written = call_ ? call_->try_write(input) : 0;
    is_writer_waiting_ |= written < input.size();
    return written;
}

void CallOperation::control(std::function<void(Call&)> action) {
    const std::lock_guard lock{call_mutex_};
    call_ ? action(*call_) : early_controls_.push_back(std::move(action));
}

Value CallOperation::when_cancelled() {
    return to_value(Result{.outcome = Outcome::cancelled});
}

namespace {

CallOperation& call_of(agentbox_operation* handle) {
    auto* call = dynamic_cast<CallOperation*>(required(handle, "call").operation.get());
    if (call == nullptr) throw PolicyError{"this operation is not a call or a step"};
    return *call;
}

}  // namespace
}  // namespace agentbox::c_api

agentbox_error* agentbox_write(agentbox_operation* call, const void* data, size_t size,
                               size_t* written) noexcept {
    using namespace agentbox::c_api;
    return error_of([&] {
        required(written, "written") = 0;
        *written = call_of(call).try_write(required_bytes(data, size));
    });
}

agentbox_error* agentbox_close_input(agentbox_operation* call) noexcept {
    using namespace agentbox::c_api;
    return error_of([&] { call_of(call).control(&agentbox::Call::close_input); });
}

agentbox_error* agentbox_signal(agentbox_operation* call, int number) noexcept {
    using namespace agentbox::c_api;
    return error_of([&] {
        // Call checks this too, but it may not exist yet.
        if (number < 1 || number > SIGRTMAX)
            throw agentbox::PolicyError{"signal: there is none with the number " + std::to_string(number)};
        call_of(call).control([number](agentbox::Call& started) { started.signal(number); });
    });
}

agentbox_error* agentbox_resize(agentbox_operation* call, uint16_t rows, uint16_t columns) noexcept {
    using namespace agentbox::c_api;
    return error_of(
        [&] { call_of(call).control([=](agentbox::Call& started) { started.resize({rows, columns}); }); });
}
