#include "helpers/proxy/cell_proxy.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <future>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "base/net/dns.hpp"
#include "base/protocol/layout.hpp"
#include "helpers/proxy/connection.hpp"
#include "helpers/proxy/tls.hpp"
#include "model/violations/judge.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::egress {
namespace {

/// apt asks for "_http._tcp.HOST" before it connects to HOST.
std::string_view without_service(std::string_view name) {
    constexpr std::string_view transport = "._tcp.";
    const auto dot = name.find('.');
    const bool has_service =
        name.starts_with('_') && dot != std::string_view::npos && name.substr(dot).starts_with(transport);
    return has_service ? name.substr(dot + transport.size()) : name;
}

/// A cell's name server. It gives each name an address of its own inside the cell, and makes no real look-up.
class NameServer {
public:
    NameServer(ProxyState& state, sys::Fd socket) : state_{state}, socket_{std::move(socket)} {}

    [[nodiscard]] int fd() const { return socket_.get(); }

    void set_linked_names(std::vector<std::string> names) { linked_names_ = std::move(names); }

    /// Answers one query. Returns false if none was waiting.
    bool serve();

    /// The name that was given this address, or else the address itself.
    [[nodiscard]] std::string host_at(const net::Address& address) const;

private:
    std::optional<net::Address> alias_for(const std::string& name);

    ProxyState& state_;
    sys::Fd socket_;
    std::map<std::string, net::Address> aliases_;
    std::map<std::string, std::string> names_;
    std::vector<std::string> linked_names_;
    net::QueryPairs pairs_;
};

using protocol::Rule;

constexpr std::uint32_t first_alias = 0xF0000001;  // 240.0.0.1: that range is reserved, so no server has one.

bool NameServer::serve() {
    std::array<char, 512> bytes{};
    sockaddr_storage sender{};
    socklen_t sender_size = sizeof sender;
    auto* peer = reinterpret_cast<sockaddr*>(&sender);
    const auto size = ::recvfrom(fd(), bytes.data(), bytes.size(), MSG_DONTWAIT, peer, &sender_size);
    const auto query = net::parse_query({bytes.data(), static_cast<std::size_t>(std::max(size, ssize_t{0}))});
    if (!query) return size >= 0;

    const auto& name = query->name;
    const auto rule = violations::judge_lookup(name, layout::host_name);
    const bool is_linked = std::ranges::count(linked_names_, name) > 0;
    const bool is_name = parse_host(name) == name && !net::Address::parse(name) && !name.ends_with(".arpa");
    const bool is_second_half = pairs_.is_second_half(*query);
    const bool is_of_alias = name.ends_with(".240.in-addr.arpa");
    if (rule && !is_linked && !is_second_half && !is_of_alias &&
        (rule != Rule::lookup || !state_.rules()->knows(without_service(name))))
        state_.report({rule == Rule::lookup ? Rule::host_not_allowed : *rule, name});

    // A forbidden name gets an address too, so that the program can connect and be told which rule it needs.
    const auto alias = rule == Rule::lookup && is_name && !is_linked ? alias_for(name) : std::nullopt;
    const auto reply = alias ? query->answer(alias->bytes()) : query->no_such_name;
    ::sendto(fd(), reply.data(), reply.size(), MSG_DONTWAIT, peer, sender_size);
    return true;
}

std::optional<net::Address> NameServer::alias_for(const std::string& name) {
    if (const auto known = aliases_.find(name); known != aliases_.end()) return known->second;
    if (aliases_.size() >= protocol::most_aliases) return std::nullopt;
    const auto number = htonl(first_alias + aliases_.size());
    const auto alias = net::Address::from_bytes({reinterpret_cast<const char*>(&number), sizeof number});
    aliases_[name] = alias;
    names_[alias.to_text()] = name;
    state_.send_to_host(protocol::Alias{alias.to_text(), state_.sanitize(name)});
    return alias;
}

std::string NameServer::host_at(const net::Address& address) const {
    const auto known = names_.find(address.to_text());
    return known == names_.end() ? address.to_text() : known->second;
}

// More connections may be open than have permits, since an idle or waiting one costs only a thread.
constexpr std::uint64_t open_for_each_permit = 8;
constexpr auto idle_before_closing = std::chrono::milliseconds{500};
// Excess connections that get an error reply. Later ones are just closed.
constexpr std::size_t most_excess_answered = 16;
constexpr auto time_to_make_room = std::chrono::milliseconds{100};
constexpr int most_drained = 4096;

// How long to wait for what a program sent just before it hung up to be checked and passed on.
constexpr auto time_to_settle = std::chrono::seconds{1};

struct Listener {
    sys::Fd socket;
    std::uint16_t port;
};

class CellProxy {
public:
    CellProxy(ProxyState& state, HostChannel& host, sys::Fd name_server, std::vector<Listener> listeners)
        : state_{state},
          host_{host},
          names_{state, std::move(name_server)},
          listeners_{std::move(listeners)} {}

    /// Exits the process when done, so that no thread has to be joined.
    [[noreturn]] void run() {
        while (true) {
            take_messages();
            sys::PollSet events;
            events.watch(names_.fd(), POLLIN, [this] { names_.serve(); });
            for (auto& listener : listeners_)
                events.watch(listener.socket.get(), POLLIN, [&] { accept(listener); });
            events.watch(ended_.fd(), POLLIN, [this] { remove_ended(); });
            events.watch(host_.fd(), POLLIN, [this] {
                if (!host_.fill()) ::_exit(0);
            });
            events.wait();
        }
    }

private:
    struct ServedConnection {
        std::unique_ptr<Connection> connection;
        std::atomic<bool> has_ended = false;
        bool was_awaited = false;
        bool is_counted = true;
        std::future<void> thread{};
    };

    bool accept(Listener& listener) {
        sys::Fd socket{::accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
        if (!socket && errno == EINVAL) listener.socket.close();  // Init has given its port to the program.
        if (!listener.socket || (!socket && (errno == EAGAIN || errno == ECONNABORTED))) return false;
        sockaddr_storage address{};
        socklen_t size = sizeof address;
        sys::check(socket ? ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) : -1,
                   "take a connection");
        const auto end =
            net::parse_endpoint({reinterpret_cast<const char*>(&address), size}).value_or(net::Endpoint{});

        const auto most =
            std::min(state_.config.connections() * open_for_each_permit, ProxyConfig::most_connections_ever);
        if (served_.size() >= most) await_hung_up(time_to_make_room);
        if (served_.size() >= most) close_longest_idle();
        const bool is_too_many =
            std::cmp_greater_equal(std::ranges::count_if(served_, &ServedConnection::is_counted), most);
        if (served_.size() >= most + most_excess_answered) {
            state_.report(violations::limit_hit(protocol::Rule::connections));
            return true;
        }
        ServedConnection& served = served_.emplace_back();
        served.is_counted = !is_too_many;
        served.connection = std::make_unique<Connection>(
            state_, std::move(socket), Destination{names_.host_at(end.address), listener.port}, is_too_many);
        served.thread = std::async(std::launch::async, [&served, this] {
            served.connection->serve();
            served.has_ended = true;
            ended_.notify();
        });
        return true;
    }

    void remove_ended() {
        ended_.clear();
        served_.remove_if([](const ServedConnection& each) { return each.has_ended.load(); });
    }

    /// Closes an idle connection to make room, as any server may. A program that keeps its reply objects
    /// often keeps their connections open too.
    void close_longest_idle() {
        const auto idle_since = [](const ServedConnection& each) { return each.connection->idle_since(); };
        const auto longest = std::ranges::min_element(served_, {}, idle_since);
        if (longest == served_.end() || idle_since(*longest) > sys::Clock::now() - idle_before_closing)
            return;
        longest->connection->cut();
        longest->thread.wait_for(time_to_make_room);
        remove_ended();
    }

    /// Waits for the connections whose program has hung up. One that outlasts the wait is only half-closed,
    /// and is not waited for again.
    void await_hung_up(sys::Clock::duration timeout) {
        const auto deadline = sys::Clock::now() + timeout;
        for (auto& each : served_) {
            if (each.was_awaited || !each.connection->has_hung_up()) continue;
            each.was_awaited = true;
            each.thread.wait_until(deadline);
        }
        remove_ended();
    }

    void settle(bool closes) {
        for (int left = most_drained; left > 0 && names_.serve();) --left;
        for (auto& listener : listeners_) {
            for (int left = most_drained; left > 0 && accept(listener);) --left;
        }
        await_hung_up(time_to_settle);
        if (closes) {
            for (auto& each : served_) each.connection->cut();
            served_.clear();
        }
        state_.send_to_host(protocol::ReportsFlushed{});
        if (closes) ::_exit(0);
    }

    void take_messages() {
        while (const auto message = host_.next()) {
            if (const auto* request = std::get_if<protocol::FlushReports>(&*message)) {
                settle(request->closes);
                continue;
            }
            if (const auto* linked = std::get_if<protocol::LinkedNames>(&*message)) {
                names_.set_linked_names(linked->names);
                continue;
            }
            const auto before = state_.rules();
            state_.change_rules(std::get<protocol::Rules>(*message));
            for (auto& each : served_) each.connection->enforce_tightening(*before, *state_.rules());
        }
    }

    ProxyState& state_;
    HostChannel& host_;
    NameServer names_;
    std::vector<Listener> listeners_;
    sys::Wakeup ended_;
    std::list<ServedConnection> served_;
};

}  // namespace

void serve_cell(const ProxyConfig& config, const OwnAddresses& own_addresses,
                std::chrono::seconds authority_lifetime, HostChannel& host, sys::Fd init) {
    CertificateAuthority authority{authority_lifetime};
    protocol::Channel<protocol::Trust, protocol::Sockets> cell{std::move(init), protocol::Peer::trusted};
    const auto sockets = cell.await();
    sys::Fd name_server = sockets ? cell.take_descriptor() : sys::Fd{};
    std::vector<Listener> listeners;
    for (const auto port : sockets.value_or(protocol::Sockets{}).ports)
        listeners.push_back({cell.take_descriptor(), port});

    // A cell sees a server's real certificate only where TLS is not inspected.
    const bool sees_servers = std::ranges::any_of(config.plan.allow.list, [](const NetworkRule& rule) {
        return !rule.inspect || HostPattern::parse(rule.host).protocol == Protocol::tcp;
    });
    const auto trusted = authority.to_pem() + (sees_servers ? config.verifier.authorities() : "");
    cell.send({trusted, authority.file_name(), to_java_store(trusted)});
    const sys::Fd sign_of_life = cell.release();  // Nothing more is read from it.

    const auto secrets = host.await();  // For a spare, that is when its call comes.
    if (!secrets) return;
    ProxyState state{config, own_addresses, authority, std::get<protocol::ProxySecrets>(*secrets), host};
    CellProxy proxy{state, host, std::move(name_server), std::move(listeners)};
    try {
        proxy.run();
    } catch (const std::exception&) {
        ::_exit(1);  // The host sees its socket close.
    }
}

}  // namespace agentbox::egress
