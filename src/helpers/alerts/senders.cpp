#include "helpers/alerts/senders.hpp"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>

#include <ctime>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "helpers/http_client/connection.hpp"

namespace agentbox::alerts {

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

}  // namespace agentbox::alerts
