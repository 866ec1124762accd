// The remote client, agentbox-remote: connects each socket that the host hands it to a WebSocket of `agentbox
// serve`. It keeps TLS and HTTP out of the host's process, and does not read what it relays.

#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/websocket/stream.hpp>

#include "base/protocol/named_frame.hpp"
#include "base/protocol/remote_client_messages.hpp"
#include "base/protocol/spawner_messages.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/process.hpp"
#include "helpers/http_client/connection.hpp"

// Beast finds these by their names, and calls them when a WebSocket ends.
namespace agentbox::http_client {

void beast_close_socket(Connection& connection) {
    connection.close();
}

/// The WebSocket's closing frames have already told both ends that nothing was cut off.
template <class Handler>
void async_teardown(boost::beast::role_type /*role*/, Connection& connection, Handler&& handler) {
    connection.close();
    asio::post(connection.get_executor(),
               boost::beast::bind_front_handler(std::forward<Handler>(handler), Code{}));
}

}  // namespace agentbox::http_client

namespace agentbox::remote_client {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
namespace websocket = boost::beast::websocket;
using http_client::Code;
using Host = protocol::Channel<protocol::FromRemoteClient, protocol::ToRemoteClient>;
using WebSocket = websocket::stream<http_client::Connection, false>;
using HostSocket = asio::posix::basic_stream_descriptor<http_client::Connection::executor_type>;

struct Target {
    policy::Url url;
    std::string token;
    http_client::Tls tls;
};

/// Relays bytes until the host hangs up, or until the server has and all of its data has been passed on.
class Relay {
public:
    Relay(asio::io_context& context, WebSocket& server, sys::Fd host_socket)
        : context_{context}, server_{server}, host_{context.get_executor(), host_socket.release()} {}

    void run() {
        host_.async_wait(HostSocket::wait_error, [this](Code) { context_.stop(); });
        up();
        down();
        context_.restart();
        context_.run();
    }

private:
    void up() {
        host_.async_read_some(asio::buffer(upward_), [this](Code ended, std::size_t size) {
            if (ended) return context_.stop();
            server_.async_write(asio::buffer(upward_, size), [this](Code failed, std::size_t) {
                if (!failed) up();
            });
        });
    }

    void down() {
        server_.async_read_some(asio::buffer(downward_), [this](Code ended, std::size_t size) {
            if (ended) return context_.stop();
            asio::async_write(host_, asio::buffer(downward_, size),
                              [this](Code failed, std::size_t) { failed ? context_.stop() : down(); });
        });
    }

    asio::io_context& context_;
    WebSocket& server_;
    HostSocket host_;
    std::array<char, protocol::chunk_size> upward_{};
    std::array<char, protocol::chunk_size> downward_{};
};

void connect_and_relay(const Target& target, sys::Fd& host_socket) {
    http_client::BlockingRunner runner;
    WebSocket server{runner, target.url, target.tls};
    server.binary(true);
    server.auto_fragment(false);
    server.write_buffer_bytes(protocol::chunk_size);
    server.set_option(websocket::stream_base::decorator([&](websocket::request_type& request) {
        request.set(http::field::authorization, "Bearer " + target.token);
        request.set(http::field::user_agent, "agentbox");
    }));
    const auto path = target.url.target.substr(0, target.url.target.find_last_not_of('/') + 1) + "/v1/remote";
    websocket::response_type reply;
    try {
        runner.run("open a WebSocket", [&](const auto& done) {
            server.async_handshake(reply, target.url.authority, path, done);
        });
    } catch (const HostError& error) {
        const auto status = reply.result_int();
        if (status == 401 || status == 403) throw HostError{"it refused the token in remote.token_env"};
        if (status < 300 || reply.begin() == reply.end()) throw;
        throw HostError{sys::format("{} (HTTP {})", error.what(), status)};
    }
    Relay{runner.context, server, std::move(host_socket)}.run();
}

void serve_connection(const Target& target, sys::Fd host_socket) noexcept try {
    try {
        connect_and_relay(target, host_socket);
    } catch (const std::exception& error) {
        const auto frame = protocol::named_frame("host_error", error.what());
        ::send(host_socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
    }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the host sees it close.
}

void serve(Host& host) {
    sys::close_all_except({protocol::helper_socket, protocol::host_handle});
    sys::set_signal(SIGPIPE, SIG_IGN);
    const auto first = host.await();
    if (!first) return;
    const auto server = std::get<protocol::Server>(*first);
    const auto url = policy::parse_url(server.url);
    const Target target{url, server.token,
                        sys::at_place("remote", [&] { return http_client::tls_for(url, server.ca); })};
    sys::check(::chdir("/"), "leave the host's folder");
    host.send(protocol::RemoteClientReady{});
    while (true) {
        while (host.next()) std::thread{serve_connection, std::cref(target), host.take_descriptor()}.detach();
        sys::PollSet events;
        events.watch(protocol::host_handle, POLLIN, [] { ::_exit(0); });
        events.watch(host.fd(), POLLIN, [&] {
            if (!host.fill()) ::_exit(0);
        });
        events.wait();
    }
}

}  // namespace
}  // namespace agentbox::remote_client

int main() {
    using namespace agentbox;
    remote_client::Host host{sys::Fd{protocol::helper_socket}, protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] { remote_client::serve(host); });
}
