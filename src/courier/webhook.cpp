#include <openssl/hmac.h>

#include <algorithm>
#include <ctime>

#include <agentbox/error.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

#include "courier/senders.hpp"
#include "sys/format.hpp"
#include "sys/text.hpp"

namespace agentbox::courier {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;

constexpr auto patience = std::chrono::seconds{10};

struct Url {
    bool is_secure = false;
    std::string authority;
    std::string host;
    std::string port;
    std::string target;
};

/// The error leaves the text out, since a webhook's address is often a secret.
Url parse_url(std::string_view text) {
    const auto require = [](bool holds, std::string_view what) {
        if (!holds)
            throw PolicyError{sys::format("webhook: the URL {}, as in https://example.com/hook", what)};
    };
    Url url{.is_secure = sys::lowercase(text).starts_with("https://")};
    require(url.is_secure || sys::lowercase(text).starts_with("http://"),
            "must start with https:// or http://");
    require(std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter < '\x7F'; }),
            "must be ASCII with no spaces");
    text = text.substr(0, text.find('#')).substr(text.find("//") + 2);
    url.authority = text.substr(0, text.find_first_of("/?"));
    text.remove_prefix(url.authority.size());
    url.target = sys::format("{}{}", text.starts_with('/') ? "" : "/", text);
    require(url.authority.find('@') == std::string::npos, "must have no user or password");

    const auto colon = url.authority.ends_with(']') ? std::string::npos : url.authority.rfind(':');
    url.host = url.authority.substr(0, colon);
    url.port = url.is_secure ? "443" : "80";
    if (colon != std::string::npos) url.port = url.authority.substr(colon + 1);
    if (url.host.starts_with('[') && url.host.ends_with(']'))
        url.host = url.host.substr(1, url.host.size() - 2);
    const auto port = sys::leading_number(url.port).value_or(0);
    require(!url.host.empty() && port > 0 && port <= 65'535 && std::to_string(port) == url.port,
            "needs a host, and any port from 1 to 65535");
    return url;
}

std::string hmac(const std::string& secret, const std::string& message) {
    std::string code(SHA256_DIGEST_LENGTH, '\0');
    if (::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
               reinterpret_cast<const unsigned char*>(message.data()), message.size(),
               reinterpret_cast<unsigned char*>(code.data()), nullptr) == nullptr) {
        throw HostError{"OpenSSL could not sign the request"};
    }
    return sys::to_hex(code);
}

/// Runs Asio's steps one after another, under one deadline.
class Steps {
public:
    template <class Begin>
    void take(std::string_view action, Begin begin) {
        *outcome_ = asio::error::timed_out;
        begin([outcome = outcome_](const boost::system::error_code& error, auto&&...) { *outcome = error; });
        context.restart();
        context.run_until(deadline_);
        if (*outcome_) throw HostError{sys::format("cannot {}: {}", action, outcome_->message())};
    }

    asio::io_context context;

private:
    std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + patience;
    std::shared_ptr<boost::system::error_code> outcome_ = std::make_shared<boost::system::error_code>();
};

class Webhook {
public:
    explicit Webhook(const protocol::Destinations& destinations)
        : url_{parse_url(destinations.url)}, secret_{destinations.secret} {
        if (secret_.empty()) throw PolicyError{"webhook: it needs a secret, to sign each request"};
        ::SSL_CTX_set_min_proto_version(tls_.native_handle(), TLS1_2_VERSION);
        tls_.set_verify_mode(asio::ssl::verify_peer);
        try {
            if (!destinations.ca.empty()) tls_.load_verify_file(destinations.ca);
            if (destinations.ca.empty() && url_.is_secure) tls_.set_default_verify_paths();
        } catch (const boost::system::system_error&) {
            throw PolicyError{"webhook: its ca has no certificate in PEM"};
        }
    }

    void send(const protocol::Incident& incident) {
        Steps steps;
        asio::ssl::stream<Tcp::socket> stream{steps.context, tls_};
        const auto addresses = Tcp::resolver{steps.context}.resolve(url_.host, url_.port);
        steps.take("connect", [&](auto done) { asio::async_connect(stream.next_layer(), addresses, done); });
        if (!url_.is_secure) return exchange(steps, stream.next_layer(), incident);

        boost::system::error_code is_name;
        asio::ip::make_address(url_.host, is_name);
        if (is_name) ::SSL_set_tlsext_host_name(stream.native_handle(), url_.host.c_str());
        stream.set_verify_callback(asio::ssl::host_name_verification{url_.host});
        steps.take("secure the connection", [&](auto done) { stream.async_handshake(stream.client, done); });
        exchange(steps, stream, incident);
    }

private:
    template <class Stream>
    void exchange(Steps& steps, Stream& stream, const protocol::Incident& incident) const {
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
        steps.take("send", [&](auto done) { http::async_write(stream, request, done); });

        boost::beast::flat_buffer buffer;
        http::response_parser<http::empty_body> reply;
        reply.skip(true);
        steps.take("read the reply",
                   [&](auto done) { http::async_read_header(stream, buffer, reply, done); });
        if (const auto status = reply.get().result_int(); status / 100 != 2)
            throw HostError{sys::format("the reply was HTTP {}", status)};
    }

    Url url_;
    std::string secret_;
    asio::ssl::context tls_{asio::ssl::context::tls_client};
};

}  // namespace

Outbox::Send webhook_sender(const protocol::Destinations& destinations) {
    return [hook = std::make_shared<Webhook>(destinations)](const protocol::Incident& incident) {
        hook->send(incident);
    };
}

}  // namespace agentbox::courier
