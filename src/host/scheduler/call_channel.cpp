#include "host/scheduler/call_channel.hpp"

#include <agentbox/error.hpp>

#include "base/sys/errors.hpp"

namespace agentbox::host {
namespace {

constexpr std::size_t most_queued_bytes = mebibytes(1).bytes;
constexpr auto time_for_backlog = std::chrono::seconds{1};

}  // namespace

CallChannel::Progress CallChannel::await_progress(sys::Clock::time_point deadline) {
    require_own_process();
    std::unique_lock lock{mutex_};
    // With no time left, the kernel would still sleep for its timer's slack.
    if (deadline > sys::Clock::now()) changed_.wait_until(lock, deadline, [this] { return has_progress(); });
    if (output_.is_full()) wakeup_->notify();
    drop_late_output();
    auto output = output_.take();
    const bool has_more = output_.bytes() > 0;
    if (has_more) notify_caller();
    return {std::move(output), !violations_.empty(), ended_ && !has_more};
}

/// A slow callback must not keep its caller from a call that was cancelled, or has run out of time.
void CallChannel::drop_late_output() {
    const auto* result = ending_ ? std::get_if<Result>(&*ending_) : nullptr;
    if (!cancelled_ && (result == nullptr || result->outcome != Outcome::timeout)) return;
    if (!backlog_deadline_) backlog_deadline_ = sys::Clock::now() + time_for_backlog;
    if (sys::Clock::now() >= *backlog_deadline_ && output_.drop_backlog()) has_dropped_output_ = true;
}

std::vector<Violation> CallChannel::take_violations() {
    require_own_process();
    const std::lock_guard lock{mutex_};
    return std::exchange(violations_, {});
}

Result CallChannel::take_result() {
    std::unique_lock lock{mutex_};
    auto ending = std::exchange(ending_, std::nullopt);
    lock.unlock();
    if (!ending) throw PolicyError{"this call's result has been taken already"};
    if (const auto* error = std::get_if<std::exception_ptr>(&*ending))
        sys::as_host_error([&] { std::rethrow_exception(*error); });
    std::get<Result>(*ending).truncated |= has_dropped_output_;
    if (complete_) complete_(std::get<Result>(*ending));
    return std::get<Result>(std::move(*ending));
}

void CallChannel::cancel() {
    if (!in_own_process()) return;
    const std::lock_guard lock{mutex_};
    if (std::exchange(cancelled_, true) || ended_) return;
    if (has_begun_) {
        wakeup_->notify();
    } else {
        end(cancelled_result());
    }
}

bool CallChannel::takes_input_at_once() const {
    return ended_ || !input_open_ || input_.size() - input_taken_ < most_queued_bytes;
}

bool CallChannel::can_write() const {
    require_own_process();
    const std::lock_guard lock{mutex_};
    return takes_input_at_once();
}

bool CallChannel::write(std::string_view input) {
    require_own_process();
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [this] { return takes_input_at_once(); });
    if (ended_) return false;
    add_input(input);
    return true;
}

std::size_t CallChannel::try_write(std::string_view input) {
    require_own_process();
    const std::lock_guard lock{mutex_};
    if (ended_) return input.size();
    input = input.substr(0, most_queued_bytes - std::min(most_queued_bytes, input_.size() - input_taken_));
    add_input(input);
    return input.size();
}

void CallChannel::add_input(std::string_view input) {
    if (!input_open_) throw PolicyError{"this call's input is closed; start it with keep_input_open"};
    if (input_sink_) input_sink_(input);
    input_.erase(0, std::exchange(input_taken_, 0)).append(input);
    wakeup_->notify();
}

void CallChannel::close_input() {
    require_own_process();
    const std::lock_guard lock{mutex_};
    if (std::exchange(input_open_, false)) wakeup_->notify();
    changed_.notify_all();
}

void CallChannel::reply(std::string_view bytes) {
    const std::lock_guard lock{mutex_};
    if (!ended_) controls_.replies += bytes;
    wakeup_->notify();
}

void CallChannel::send(protocol::ToCell control) {
    require_own_process();
    const std::lock_guard lock{mutex_};
    if (ended_) return;
    controls_.messages.push_back(std::move(control));
    wakeup_->notify();
}

CallChannel::Controls CallChannel::take_controls() {
    const std::lock_guard lock{mutex_};
    return std::exchange(controls_, {});
}

bool CallChannel::has_ended() const {
    if (!in_own_process()) return true;
    const std::lock_guard lock{mutex_};
    return ended_;
}

void CallChannel::on_progress(std::function<void()> wake) {
    require_own_process();
    const std::lock_guard lock{mutex_};
    wake_ = std::move(wake);
    if (has_progress()) notify_caller();
}

std::size_t CallChannel::bytes_held() const {
    require_own_process();
    const std::lock_guard lock{mutex_};
    return input_.size() + output_.bytes() + other_bytes_;
}

void CallChannel::count_bytes(std::size_t bytes) {
    const std::lock_guard lock{mutex_};
    other_bytes_ = bytes;
}

bool CallChannel::mark_begun() {
    const std::lock_guard lock{mutex_};
    has_begun_ = !ended_;
    return has_begun_;
}

bool CallChannel::cancelled() const {
    const std::lock_guard lock{mutex_};
    return cancelled_;
}

bool CallChannel::has_room_for_output() const {
    const std::lock_guard lock{mutex_};
    return !output_.is_full();
}

void CallChannel::deliver(OutputChunk chunk) {
    const std::lock_guard lock{mutex_};
    const bool was_empty = output_.bytes() == 0;
    output_.push(std::move(chunk));
    if (was_empty) notify_caller();
}

void CallChannel::deliver(Violation violation) {
    const std::lock_guard lock{mutex_};
    violations_.push_back(std::move(violation));
    notify_caller();
}

void CallChannel::finish(Ending ending) {
    const std::lock_guard lock{mutex_};
    if (!ended_) end(std::move(ending));
}

std::size_t CallChannel::whole_input_size() const {
    const std::lock_guard lock{mutex_};
    return is_input_whole_ ? input_.size() : 0;
}

CallChannel::InputPiece CallChannel::take_input(std::size_t most) {
    const std::lock_guard lock{mutex_};
    const bool was_full = !takes_input_at_once();
    InputPiece piece{input_.substr(input_taken_, most)};
    input_taken_ += piece.bytes.size();
    piece.is_last = !input_open_ && input_taken_ == input_.size();
    if (piece.is_last) input_.erase(0, std::exchange(input_taken_, 0)).shrink_to_fit();
    if (was_full && takes_input_at_once()) notify_caller();
    return piece;
}

void CallChannel::end(Ending ending) {
    if (const auto* result = std::get_if<Result>(&ending))
        other_bytes_ = result->out.size() + result->err.size() + bytes_of(result->files);
    ending_ = std::move(ending);
    ended_at_ = sys::Clock::now();
    ended_ = true;
    notify_caller();
}

void CallChannel::notify_caller() {
    changed_.notify_all();
    if (wake_) wake_();
}

void CallChannel::require_own_process() const {
    if (!in_own_process())
        throw PolicyError{"this call belongs to the process from before the fork; start another"};
}

std::size_t bytes_of(const Files& files) {
    std::size_t bytes = 0;
    for (const auto& [name, content] : files) bytes += name.size() + content.size();
    return bytes;
}

Result cancelled_result() {
    return {.outcome = Outcome::cancelled};
}

}  // namespace agentbox::host
