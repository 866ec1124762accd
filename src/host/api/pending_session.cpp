#include <agentbox/session.hpp>

#include "base/sys/errors.hpp"
#include "host/session/session_impl.hpp"

namespace agentbox {

PendingSession::PendingSession(std::unique_ptr<host::SessionImpl> occupant)
    : occupant_{std::move(occupant)} {}
PendingSession::PendingSession(PendingSession&&) noexcept = default;
PendingSession& PendingSession::operator=(PendingSession&&) noexcept = default;
PendingSession::~PendingSession() = default;

host::SessionImpl& PendingSession::occupant() const {
    if (!occupant_) throw PolicyError{"this PendingSession has handed over its session, or been moved from"};
    return *occupant_;
}

Session PendingSession::wait() {
    sys::as_host_error([this] { occupant().finish_opening(); });
    return Session{std::move(occupant_)};
}

bool PendingSession::wait_for(Duration time) {
    return occupant().first_step().wait_for(time);
}

void PendingSession::cancel() {
    if (occupant_) occupant_->cancel();
}

void PendingSession::on_progress(std::function<void()> wake) {
    occupant().first_step().on_progress(std::move(wake));
}

}  // namespace agentbox
