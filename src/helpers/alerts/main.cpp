// The alert helper, agentbox-alerts: sends a Sandbox's incidents to its webhook and to syslog.

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <ctime>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include <agentbox/error.hpp>

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "base/protocol/alert_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/audit/writer.hpp"
#include "helpers/http_client/connection.hpp"

namespace agentbox::alerts {

/// Delivers incidents to one destination on a thread of its own, and tries again after a failure.
class DeliveryQueue {
public:
    /// Sends one incident. If it throws, it is tried again later.
    using Send = std::function<void(const protocol::Incident&)>;

    /// Called once for each incident. The error is empty if it was delivered.
    using OnFinished = std::function<void(const protocol::Incident&, int tries, const std::string& error)>;

    DeliveryQueue(Send send, OnFinished on_finished);

    /// Waits until every incident has been delivered or given up.
    ~DeliveryQueue();
    AGENTBOX_IMMOVABLE(DeliveryQueue);

    void post(protocol::Incident incident);

    /// Says that no more incidents will come. Those in the queue get one more minute.
    void close();

private:
    using Clock = std::chrono::steady_clock;

    struct Pending {
        protocol::Incident incident;
        int tries = 0;
        std::string error = "the host ended before its turn came";
    };

    std::optional<Pending> await_next();
    void try_to_deliver(Pending pending);

    Send send_;
    OnFinished on_finished_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::multimap<Clock::time_point, Pending> due_;
    std::optional<Clock::time_point> closing_time_;
    std::thread thread_;
};

// Each throws PolicyError for a destination that could never work.

DeliveryQueue::Send webhook_sender(const protocol::Destinations& destinations);
DeliveryQueue::Send syslog_sender(const std::string& socket);

namespace {

constexpr int most_tries = 12;  // Over about 17 minutes.
constexpr auto first_pause = std::chrono::milliseconds{500};
constexpr auto time_after_closing = std::chrono::minutes{1};
constexpr std::size_t most_waiting = 10'000;  // Critical incidents may queue up to twice this.

}  // namespace

DeliveryQueue::DeliveryQueue(Send send, OnFinished on_finished)
    : send_{std::move(send)}, on_finished_{std::move(on_finished)} {
    thread_ = std::thread{[this] {
        while (auto pending = await_next()) try_to_deliver(std::move(*pending));
        for (const auto& [time, pending] : due_) on_finished_(pending.incident, pending.tries, pending.error);
    }};
}

DeliveryQueue::~DeliveryQueue() {
    close();
    thread_.join();
}

void DeliveryQueue::post(protocol::Incident incident) {
    std::unique_lock lock{mutex_};
    if (due_.size() >= most_waiting * (incident.is_critical ? 2 : 1)) {
        lock.unlock();
        return on_finished_(incident, 0, "too many incidents were waiting");
    }
    // Critical incidents go first.
    const auto time = incident.is_critical ? Clock::time_point{} : Clock::now();
    due_.emplace(time, Pending{std::move(incident)});
    changed_.notify_one();
}

void DeliveryQueue::close() {
    const std::lock_guard lock{mutex_};
    if (!closing_time_) closing_time_ = Clock::now() + time_after_closing;
    changed_.notify_one();
}

std::optional<DeliveryQueue::Pending> DeliveryQueue::await_next() {
    std::unique_lock lock{mutex_};
    while (true) {
        changed_.wait(lock, [this] { return closing_time_ || !due_.empty(); });
        if (due_.empty()) return std::nullopt;
        const auto next = due_.begin()->first;
        if (closing_time_ && std::max(next, Clock::now()) > *closing_time_) return std::nullopt;
        if (next <= Clock::now()) return std::move(due_.extract(due_.begin()).mapped());
        changed_.wait_until(lock, next);
    }
}

void DeliveryQueue::try_to_deliver(Pending pending) {
    ++pending.tries;
    try {
        send_(pending.incident);
        pending.error.clear();
    } catch (const std::exception& error) {
        pending.error = error.what();
    }
    if (pending.error.empty() || pending.tries == most_tries)
        return on_finished_(pending.incident, pending.tries, pending.error);
    const auto time = Clock::now() + (first_pause * (1 << (pending.tries - 1)));
    const std::lock_guard lock{mutex_};
    due_.emplace(time, std::move(pending));
}

/// Writes to the socket directly, because syslog(3) reports no failure and has no choice of socket.
DeliveryQueue::Send syslog_sender(const std::string& socket) {
    sockaddr_un address{.sun_family = AF_UNIX};
    struct stat status{};
    if (socket.size() >= sizeof address.sun_path || ::stat(socket.c_str(), &status) != 0 ||
        !S_ISSOCK(status.st_mode)) {
        throw PolicyError{
            sys::format("syslog: there is no socket at {}; start a syslog daemon, or name its socket",
                        sys::quoted(socket))};
    }
    socket.copy(&address.sun_path[0], socket.size());
    return [address](const protocol::Incident& incident) {
        const sys::Fd sender{sys::check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket")};
        const timeval timeout{.tv_sec = 5};
        ::setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        const auto message = sys::format(
            "<{}>agentbox: {}", LOG_AUTHPRIV | (incident.is_critical ? LOG_ALERT : LOG_CRIT), incident.json);
        sys::check(::sendto(sender.get(), message.data(), message.size(), 0,
                            reinterpret_cast<const sockaddr*>(&address), sizeof address),
                   "send to syslog");
    };
}

namespace {

namespace http = boost::beast::http;

std::string hmac(const std::string& secret, const std::string& message) {
    std::string code(SHA256_DIGEST_LENGTH, '\0');
    if (::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
               reinterpret_cast<const unsigned char*>(message.data()), message.size(),
               reinterpret_cast<unsigned char*>(code.data()), nullptr) == nullptr) {
        throw HostError{"OpenSSL could not sign the request"};
    }
    return sys::to_hex(code);
}

class Webhook {
public:
    explicit Webhook(const protocol::Destinations& destinations)
        : url_{sys::at_place("webhook", [&] { return policy::parse_url(destinations.url); })},
          secret_{destinations.secret},
          tls_{sys::at_place("webhook", [&] { return http_client::tls_for(url_, destinations.ca); })} {
        if (secret_.empty()) throw PolicyError{"webhook: it needs a secret, to sign each request"};
    }

    void send(const protocol::Incident& incident) const {
        http_client::BlockingRunner runner;
        http_client::Connection stream{runner, url_, tls_};
        const auto now = std::to_string(std::time(nullptr));
        http::request<http::string_body> request{http::verb::post, url_.target, 11, incident.json};
        request.set(http::field::host, url_.authority);
        request.set(http::field::content_type, "application/json");
        request.set(http::field::user_agent, "agentbox");
        request.set("Agentbox-Incident", incident.id);
        request.set("Agentbox-Timestamp", now);
        request.set("Agentbox-Signature", "sha256=" + hmac(secret_, now + "." + incident.json));
        request.keep_alive(false);
        request.prepare_payload();
        runner.run("send", [&](const auto& done) { http::async_write(stream, request, done); });

        boost::beast::flat_buffer buffer;
        http::response_parser<http::empty_body> reply;
        reply.skip(true);
        runner.run("read the reply",
                   [&](const auto& done) { http::async_read_header(stream, buffer, reply, done); });
        if (const auto status = reply.get().result_int(); status / 100 != 2)
            throw HostError{sys::format("the reply was HTTP {}", status)};
    }

private:
    policy::Url url_;
    std::string secret_;
    http_client::Tls tls_;
};

}  // namespace

DeliveryQueue::Send webhook_sender(const protocol::Destinations& destinations) {
    return [hook = std::make_shared<Webhook>(destinations)](const protocol::Incident& incident) {
        hook->send(incident);
    };
}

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
