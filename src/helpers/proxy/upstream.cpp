#include "helpers/proxy/upstream.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "helpers/proxy/http/reader.hpp"

namespace agentbox::egress {
namespace {

using net::Address;
using protocol::Rule;
using Addresses = std::vector<Address>;

constexpr auto timeout = std::chrono::seconds{30};
constexpr auto timeout_with_more_to_try = std::chrono::seconds{3};

Addresses look_up_now(const std::string& name) {
    const addrinfo wanted{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (::getaddrinfo(name.c_str(), nullptr, &wanted, &first) != 0) return {};
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list{first, ::freeaddrinfo};
    Addresses found;
    for (const auto* each = first; each != nullptr; each = each->ai_next) {
        if (const auto end =
                net::parse_endpoint({reinterpret_cast<const char*>(each->ai_addr), each->ai_addrlen}))
            found.push_back(end->address);
    }
    return found;
}

/// Resolves a name on a thread of its own, since nothing can interrupt getaddrinfo.
Addresses look_up(const std::string& host, const Cancellation& cancellation) {
    if (const auto address = Address::parse(host)) return {*address};
    const auto wakeup = std::make_shared<sys::Wakeup>();
    std::packaged_task<Addresses()> task{[host] { return look_up_now(host); }};
    auto answer = task.get_future();
    std::thread{[task = std::move(task), wakeup]() mutable {
        task();
        wakeup->notify();
    }}.detach();
    std::array<pollfd, 1> resolved{{{wakeup->fd(), POLLIN, 0}}};
    cancellation.wait(resolved);
    return answer.get();
}

/// Those that the rules allow. Throws Refused if they allow none of them.
Addresses permitted(const RuleSet& rules, const OwnAddresses& own_addresses, const Destination& to,
                    const Addresses& addresses) try {
    Addresses kept;
    std::optional<Refusal> refusal;
    for (const auto& address : addresses) {
        const auto objection = rules.judge_address(to, address, own_addresses.contains(address));
        if (objection && objection->rule == Rule::metadata_service) throw Refused{*objection};
        if (objection) refusal = objection;
        if (!objection) kept.push_back(address);
    }
    if (kept.empty()) throw_if(refusal);
    return kept;
} catch (const std::system_error& error) {
    throw Failed{error.what()};
}

struct Connected {
    std::unique_ptr<Stream> stream;
    Address address;
};

Connected connect_to(const Addresses& addresses, const Destination& to, const Cancellation& cancellation,
                     const Stream& program) {
    std::string fault = "its name has no address";
    for (const auto& address : addresses) {
        const auto target = net::to_socket_address({address, to.port});
        sys::Fd socket{
            ::socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
        int error = socket && ::connect(socket.get(), reinterpret_cast<const sockaddr*>(target.data()),
                                        target.size()) == 0
                        ? 0
                        : errno;
        if (error == EINPROGRESS) {
            std::array<pollfd, 1> connected{{{socket.get(), POLLOUT, 0}}};
            socklen_t size = sizeof error;
            error = ETIMEDOUT;
            if (cancellation.wait(
                    connected,
                    sys::Clock::now() + (&address == &addresses.back() ? timeout : timeout_with_more_to_try)))
                ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
        }
        if (error == 0) return {std::make_unique<Stream>(std::move(socket), cancellation, &program), address};
        fault = sys::error_text(error);
    }
    throw Failed{sys::format("cannot connect to {}: {}", to.to_text(), fault)};
}

std::unique_ptr<Stream> tunnel_to(const Destination& to, const protocol::ProxyPlan& plan,
                                  const Cancellation& cancellation, const Stream& program) {
    const auto proxy = HostPattern::parse(plan.upstream_proxy);
    auto stream =
        connect_to(look_up(proxy.host, cancellation), {proxy.host, proxy.port()}, cancellation, program)
            .stream;
    stream->deadline = sys::Clock::now() + timeout;
    Head request{.method = "CONNECT", .target = to.to_text(), .fields = {{"Host", to.to_text()}}};
    if (!plan.upstream_login.empty())
        request.set("Proxy-Authorization", "Basic " + sys::to_base64(plan.upstream_login));
    stream->write(request.to_bytes());
    try {
        // Read a byte at a time, since what follows the head comes from the destination server.
        const auto reply = MessageReader{[&](std::span<char> buffer) {
                               return stream->read(buffer.first(1));
                           }}.read_reply(true);
        if (reply && reply->status / 100 == 2) return stream;
        throw Failed{sys::format("network.upstream_proxy answered {}",
                                 reply ? std::to_string(reply->status) : "nothing")};
    } catch (const Malformed&) {
        throw Failed{"network.upstream_proxy did not answer in HTTP"};
    }
}

}  // namespace

std::unique_ptr<Stream> connect_upstream(const ProxyState& state, const Destination& to, bool secures,
                                         const Cancellation& cancellation, const Stream& program) {
    const auto rules = state.rules();
    const auto& plan = state.config.plan;
    const auto addresses = permitted(*rules, state.own_addresses, to, look_up(to.host, cancellation));
    std::unique_ptr<Stream> server;
    if (plan.upstream_proxy.empty()) {
        auto connected = connect_to(addresses, to, cancellation, program);
        // This host may have taken the address while the kernel was still trying it, as in a failover.
        permitted(*rules, state.own_addresses, to, {connected.address});
        server = std::move(connected.stream);
    } else if (rules->names(to)) {
        server = tunnel_to(to, plan, cancellation, program);
    } else {
        // The upstream proxy may reach internal hosts, so under "*" it gets a checked address, not a name.
        if (addresses.empty())
            throw Failed{sys::format("cannot connect to {}: its name has no address", to.to_text())};
        server = tunnel_to({addresses.front().to_text(), to.port}, plan, cancellation, program);
    }
    server->deadline = sys::Clock::now() + timeout;
    if (secures && !server->secure(state.config.verifier.for_host(to.host))) {
        const auto verdict = ::SSL_get_verify_result(server->tls());
        if (verdict == X509_V_OK) throw Failed{"the server did not complete a handshake in TLS 1.2 or later"};
        throw Refused{
            {Rule::untrusted_server,
             sys::format("its certificate is not trusted ({}); a private authority needs network.upstream_ca",
                         ::X509_verify_cert_error_string(verdict))}};
    }
    server->deadline.reset();
    return server;
}

}  // namespace agentbox::egress
