#include "host/session/session_opening.hpp"

#include "base/sys/errors.hpp"

namespace agentbox::host {

std::shared_ptr<SessionOpening> SessionOpening::start(WorkQueue& queue, Prepare prepare) {
    auto opening = std::make_shared<SessionOpening>(nullptr);
    opening->preparing_ =
        queue.start([weak = std::weak_ptr{opening}, prepare = std::move(prepare)]() mutable {
            const auto run =
                std::exchange(prepare, nullptr);  // What it holds must not last as long as the result.
            if (weak.expired()) return;
            auto session = sys::as_host_error([&] { return run(); });
            if (const auto waiting = weak.lock()) waiting->adopt(std::move(session));
        });
    return opening;
}

void SessionOpening::adopt(std::unique_ptr<SessionImpl> session) {
    const std::lock_guard lock{mutex_};
    session_ = std::move(session);
    if (is_cancelled_) session_->cancel();
}

bool SessionOpening::wait_for(Duration time) {
    const auto deadline = sys::Clock::now() + std::min<Duration>(time, std::chrono::days{365});
    const auto left = [&] { return Duration{deadline - sys::Clock::now()}; };
    if (preparing_) {
        if (!preparing_->wait_for(left())) return false;
        if (!session_) return true;  // It has failed.
        preparing_.reset();
        if (wake_) session_->first_step().on_progress(wake_);
    }
    if (!copying_) {
        if (!session_->first_step().wait_for(left())) return false;
        if (!session_->is_branch()) return true;
        copying_ = session_->queue().start(
            [session = session_.get()] { sys::as_host_error([&] { session->finish_opening(); }); });
        if (wake_) copying_->on_progress(wake_);
    }
    return copying_->wait_for(left());
}

std::unique_ptr<SessionImpl> SessionOpening::take() {
    if (preparing_) preparing_->wait();
    preparing_.reset();
    copying_ ? copying_->wait() : sys::as_host_error([this] { session_->finish_opening(); });
    const std::lock_guard lock{mutex_};
    return std::move(session_);
}

void SessionOpening::cancel() {
    const std::lock_guard lock{mutex_};
    is_cancelled_ = true;
    if (session_) session_->cancel();
}

void SessionOpening::on_progress(std::function<void()> wake) {
    wake_ = std::move(wake);
    if (preparing_) return preparing_->on_progress(wake_);
    copying_ ? copying_->on_progress(wake_) : session_->first_step().on_progress(wake_);
}

}  // namespace agentbox::host
