#include "engine/proxy_process.hpp"

#include <sys/socket.h>
#include "engine/helper_process.hpp"
#include "sys/process.hpp"

namespace agentbox::engine {
namespace {

constexpr auto time_to_start = std::chrono::minutes{1};

}  // namespace

ProxyProcess::ProxyProcess(protocol::ProxyPlan plan) : plan_{std::move(plan)} {
    start();
    channel_.drain();
    const auto reply = sys::wait_for(channel_.fd(), POLLIN, time_to_start) ? channel_.await() : std::nullopt;
    if (reply && std::holds_alternative<protocol::ProxyReady>(*reply)) return;
    stop();
    if (reply) std::rethrow_exception(protocol::to_exception(std::get<protocol::Failure>(*reply)));
    throw HostError{"agentbox-proxy did not start. It needs OpenSSL 3, RE2 and zlib"};
}

void ProxyProcess::start() {
    auto [pid, socket] = start_helper("agentbox-proxy");
    handle_ = sys::duplicate(sys::open_process(pid).get());
    channel_ = {std::move(socket), protocol::Peer::hostile};
    channel_.post(plan_);
}

void ProxyProcess::stop() {
    if (!handle_) return;
    ::shutdown(channel_.fd(), SHUT_RDWR);  // It may have become a user that the host cannot signal.
    sys::kill_process(handle_.get());
    sys::reap_process(handle_.get());
    handle_.close();
    channel_ = {sys::Fd{}, protocol::Peer::hostile};
}

void ProxyProcess::hear() {
    if (!handle_) return;
    const bool is_open = channel_.fill();
    while (channel_.next()) {
    }
    if (!is_open) stop();
}

ProxyProcess::Gate ProxyProcess::open_gate() {
    hear();
    if (!handle_) start();
    auto [for_host, to_host] = sys::make_socket_pair();
    auto [for_init, to_init] = sys::make_socket_pair();
    channel_.post(protocol::OpenGate{}, protocol::descriptor_list(std::move(to_host), std::move(to_init)));
    channel_.flush();
    return {std::move(for_host), std::move(for_init)};
}

void ProxyProcess::watch(sys::PollSet& events) {
    if (!handle_) return;
    channel_.flush();
    events.watch(channel_.fd(), channel_.events(), [this] { hear(); });
}

}  // namespace agentbox::engine
