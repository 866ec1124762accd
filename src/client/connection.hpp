#pragma once

#include <agentbox/error.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>

#include "policy/url.hpp"
#include "sys/format.hpp"

// How the helpers reach a server that the operator has named.
namespace agentbox::client {

namespace asio = boost::asio;
using Socket = asio::ip::tcp::socket;
using TlsStream = asio::ssl::stream<Socket>;

inline constexpr auto patience = std::chrono::seconds{10};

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

/// It trusts the certificates in `ca`, or else the system's.
inline asio::ssl::context tls_for(const policy::Url& url, const std::string& ca) try {
    asio::ssl::context tls{asio::ssl::context::tls_client};
    ::SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
    tls.set_verify_mode(asio::ssl::verify_peer);
    if (!ca.empty()) tls.load_verify_file(ca);
    if (ca.empty() && url.is_secure) tls.set_default_verify_paths();
    return tls;
} catch (const boost::system::system_error&) {
    throw PolicyError{"its ca has no certificate in PEM"};
}

inline void connect(Steps& steps, Socket& socket, const policy::Url& url) {
    const auto addresses = asio::ip::tcp::resolver{steps.context}.resolve(url.host, url.port);
    steps.take("connect", [&](auto done) { asio::async_connect(socket, addresses, done); });
    socket.set_option(asio::ip::tcp::no_delay{true});
}

inline void secure(Steps& steps, TlsStream& stream, const policy::Url& url) {
    boost::system::error_code is_name;
    asio::ip::make_address(url.host, is_name);
    if (is_name) ::SSL_set_tlsext_host_name(stream.native_handle(), url.host.c_str());
    stream.set_verify_callback(asio::ssl::host_name_verification{url.host});
    steps.take("secure the connection", [&](auto done) { stream.async_handshake(TlsStream::client, done); });
}

}  // namespace agentbox::client
