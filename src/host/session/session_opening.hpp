#pragma once

#include "host/session/session_impl.hpp"

namespace agentbox::host {

/// The implementation of PendingSession. A session is prepared, waits for its cell, and then, if it is a
/// branch, gets its trunk's state. No thread is held while it waits.
class SessionOpening {
public:
    using Prepare = std::function<std::unique_ptr<SessionImpl>()>;

    /// For a session that has been prepared already.
    explicit SessionOpening(std::unique_ptr<SessionImpl> session) : session_{std::move(session)} {}

    ~SessionOpening() { cancel(); }
    AGENTBOX_IMMOVABLE(SessionOpening);

    static std::shared_ptr<SessionOpening> start(WorkQueue& queue, Prepare prepare);

    bool wait_for(Duration time);
    std::unique_ptr<SessionImpl> take();
    void cancel();
    void on_progress(std::function<void()> wake);

private:
    void adopt(std::unique_ptr<SessionImpl> session);

    std::mutex mutex_;  ///< For these two, since any thread may cancel.
    std::unique_ptr<SessionImpl> session_;
    bool is_cancelled_ = false;

    std::optional<Pending<void>> preparing_;
    std::optional<Pending<void>> copying_;
    std::function<void()> wake_;
};

}  // namespace agentbox::host
