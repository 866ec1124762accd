#include "host/scheduler/alert_sender.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include "base/launcher/helper_process.hpp"
#include "base/sys/check.hpp"

namespace agentbox::host {
namespace {

constexpr auto time_to_take = std::chrono::seconds{1};
constexpr auto time_to_start = std::chrono::minutes{1};

}  // namespace

AlertSender::AlertSender(const Options& options)
    : destinations_{options.webhook.url,
                    options.webhook.secret,
                    options.webhook.ca,
                    options.syslog,
                    options.audit_log.path,
                    options.audit_log.key,
                    options.audit_log.rotate_at.bytes} {
    start();
}

void AlertSender::start() {
    hang_up();
    launcher::Helper helper = launcher::start_helper("agentbox-alerts");
    // The helper carries on in a detached child, so this wait is short.
    sys::retry([&] { return ::waitpid(helper.pid, nullptr, 0); });
    channel_ = {std::move(helper.socket), protocol::Peer::trusted};
    channel_.send(destinations_);
    const auto reply = sys::wait_for(channel_.fd(), POLLIN, time_to_start) ? channel_.await() : std::nullopt;
    if (reply && std::holds_alternative<protocol::AlertsReady>(*reply)) return;
    hang_up();
    if (reply) std::rethrow_exception(protocol::to_exception(std::get<protocol::Failure>(*reply)));
    throw HostError{"agentbox-alerts did not start. It needs OpenSSL 3; install libssl3"};
}

void AlertSender::hand_over(const protocol::Incident& incident) {
    if (try_send(incident)) return;
    start();
    if (!try_send(incident)) throw HostError{"agentbox-alerts is not taking incidents"};
}

bool AlertSender::try_send(const protocol::ToAlerts& message) {
    if (channel_.fd() < 0 || !channel_.fill()) return false;
    channel_.post(message);
    for (channel_.flush(); channel_.unsent() > 0; channel_.flush()) {
        if (!sys::wait_for(channel_.fd(), POLLOUT, time_to_take)) return false;
    }
    return true;
}

void AlertSender::hang_up() {
    ::shutdown(channel_.release().get(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
}

}  // namespace agentbox::host
