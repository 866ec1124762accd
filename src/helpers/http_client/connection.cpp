#include "helpers/http_client/connection.hpp"

#include <optional>
#include <tuple>

#include <agentbox/error.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>

#include "base/sys/format.hpp"

namespace agentbox::http_client {

using Socket = asio::basic_stream_socket<asio::ip::tcp, Connection::executor_type>;
using Resolver = asio::ip::basic_resolver<asio::ip::tcp, Connection::executor_type>;

void BlockingRunner::run(std::string_view action, const std::function<void(Done)>& begin) {
    *outcome_ = asio::error::timed_out;
    begin(Done{outcome_});
    context.restart();
    context.run_until(deadline_);
    if (*outcome_) throw HostError{sys::format("cannot {}: {}", action, outcome_->message())};
}

Tls tls_for(const policy::Url& url, const std::string& ca) try {
    auto tls = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_client);
    ::SSL_CTX_set_min_proto_version(tls->native_handle(), TLS1_2_VERSION);
    tls->set_verify_mode(asio::ssl::verify_peer);
    if (!ca.empty()) tls->load_verify_file(ca);
    if (ca.empty() && url.is_secure) tls->set_default_verify_paths();
    return tls;
} catch (const boost::system::system_error&) {
    throw PolicyError{"its ca has no certificate in PEM"};
}

struct Connection::Streams {
    explicit Streams(const executor_type& executor) : plain{executor} {}

    Socket plain;
    std::optional<asio::ssl::stream<Socket&>> secure;
};

Connection::Connection(BlockingRunner& runner, const policy::Url& url, const Tls& tls)
    : executor_{runner.context.get_executor()}, streams_{std::make_unique<Streams>(executor_)} {
    const auto addresses = Resolver{executor_}.resolve(url.host, url.port);
    runner.run("connect", [&](const BlockingRunner::Done& done) {
        asio::async_connect(streams_->plain, addresses,
                            [done](Code error, const asio::ip::tcp::endpoint&) { done(error); });
    });
    streams_->plain.set_option(asio::ip::tcp::no_delay{true});
    if (!url.is_secure) return;

    auto& stream = streams_->secure.emplace(streams_->plain, *tls);
    Code is_name;
    asio::ip::make_address(url.host, is_name);
    if (is_name) ::SSL_set_tlsext_host_name(stream.native_handle(), url.host.c_str());
    stream.set_verify_callback(asio::ssl::host_name_verification{url.host});
    runner.run("secure the connection", [&](const BlockingRunner::Done& done) {
        stream.async_handshake(asio::ssl::stream_base::client, done);
    });
}

Connection::~Connection() = default;

void Connection::read(const std::vector<asio::mutable_buffer>& buffers, Completion done) {
    if (streams_->secure) return streams_->secure->async_read_some(buffers, std::move(done));
    streams_->plain.async_read_some(buffers, std::move(done));
}

void Connection::write(const std::vector<asio::const_buffer>& buffers, Completion done) {
    if (streams_->secure) return streams_->secure->async_write_some(buffers, std::move(done));
    streams_->plain.async_write_some(buffers, std::move(done));
}

void Connection::close() {
    Code ignored;
    std::ignore = streams_->plain.close(ignored);
}

}  // namespace agentbox::http_client
