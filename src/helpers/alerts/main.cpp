// The alert helper, agentbox-alerts: sends a Sandbox's incidents to its webhook and to syslog.

#include <unistd.h>

#include <csignal>
#include <list>

#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/process.hpp"
#include "features/audit/delivery.hpp"
#include "helpers/alerts/senders.hpp"

namespace agentbox::alerts {
namespace {

using Host = protocol::Channel<protocol::FromAlerts, protocol::ToAlerts>;

/// Detaches from the host, so that pending incidents are still delivered if it exits or crashes.
void detach() {
    if (sys::check(::fork(), "detach the alert helper") != 0) ::_exit(0);
    sys::close_all_except({protocol::helper_socket});
    sys::check(::chdir("/"), "leave the host's folder");
    sys::set_signal(SIGPIPE, SIG_IGN);
}

void serve(Host& host) {
    detach();
    const auto first = host.await();
    if (!first) return;
    const auto destinations = std::get<protocol::Destinations>(*first);
    std::optional<audit::Writer> log;
    if (!destinations.audit_log.empty()) {
        log.emplace(AuditLog{.path = destinations.audit_log,
                             .key = destinations.audit_key,
                             .rotate_at = {destinations.rotate_at}});
    }
    const auto recording = [&](const char* to) {
        return [&log, to](const protocol::Incident& incident, int tries, const std::string& error) {
            if (log) audit::try_record_delivery(*log, incident, to, tries, error);
        };
    };
    std::list<DeliveryQueue> queues;
    if (!destinations.url.empty()) queues.emplace_back(webhook_sender(destinations), recording("webhook"));
    if (!destinations.syslog.empty())
        queues.emplace_back(syslog_sender(destinations.syslog), recording("syslog"));
    host.send(protocol::AlertsReady{});

    while (const auto message = host.await()) {
        for (auto& queue : queues) queue.post(std::get<protocol::Incident>(*message));
    }
    for (auto& queue : queues) queue.close();
}

}  // namespace
}  // namespace agentbox::alerts

int main() {
    using namespace agentbox;
    alerts::Host host{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] { alerts::serve(host); });
}
