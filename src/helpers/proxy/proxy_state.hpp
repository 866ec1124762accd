#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/net/address.hpp"
#include "base/protocol/proxy_messages.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/immovable.hpp"
#include "features/leaks/search.hpp"
#include "helpers/proxy/connection_limit.hpp"
#include "helpers/proxy/secret_injector.hpp"
#include "helpers/proxy/stream.hpp"
#include "helpers/proxy/tls.hpp"

namespace agentbox::egress {

/// Tells which addresses lead to this host itself. It asks the kernel's routes each time, so it also knows an
/// address that was added later, and a range that is delivered here without being on an interface.
class OwnAddresses {
public:
    /// Construct this before the cell's proxy is confined, after which it cannot open a netlink socket.
    OwnAddresses();

    /// Any thread may ask. Throws std::system_error if the kernel does not answer.
    [[nodiscard]] bool contains(const net::Address& address) const;

private:
    [[nodiscard]] bool is_routed_here(const net::Address& address) const;

    sys::Fd routes_;
    mutable std::mutex mutex_;
};

using HostChannel = protocol::Channel<protocol::FromCellProxy, protocol::ToCellProxy>;

/// Made once by the main proxy process, and inherited by each cell's proxy.
struct ProxyConfig {
    explicit ProxyConfig(protocol::ProxyPlan given) : plan{std::move(given)} {}

    static constexpr std::uint64_t most_connections_ever = 4096;

    [[nodiscard]] std::uint64_t connections() const {
        return std::min(plan.connections.value_or(most_connections_ever), most_connections_ever);
    }

    protocol::ProxyPlan plan;
    Patterns patterns{plan.detect, plan.patterns};
    ServerVerifier verifier{plan.upstream_ca};
};

/// The state that one cell's connections share. Any thread may use it.
class ProxyState {
public:
    ProxyState(const ProxyConfig& config, const OwnAddresses& own_addresses, CertificateAuthority& authority,
               const protocol::ProxySecrets& secrets, HostChannel& host);

    [[nodiscard]] std::shared_ptr<const RuleSet> rules() const;
    void change_rules(const protocol::Rules& rules);

    void send_to_host(const protocol::FromCellProxy& message);
    void report(protocol::Attempt attempt);

    /// Masks, escapes and shortens text that the program chose, for a result or a log.
    [[nodiscard]] std::string sanitize(std::string_view text) const;

    /// Waits until the rate allows another request.
    void wait_for_rate_limit(const Cancellation& cancellation);

    // These count bytes that are about to pass, and throw Refused if they may not.
    void count_upload(std::uint64_t bytes);
    void count_download(std::uint64_t bytes);
    void check_download(std::uint64_t bytes) const;

    const ProxyConfig& config;
    const OwnAddresses& own_addresses;
    const GuardedData guarded;
    const SecretInjector injector;
    CertificateAuthority& authority;
    ConnectionLimit connection_limit;

private:
    void check_running() const;

    HostChannel& host_;
    std::mutex host_mutex_;
    mutable std::mutex mutex_;
    std::shared_ptr<const RuleSet> rules_;
    sys::Clock::time_point next_request_at_;
    std::uint64_t uploaded_ = 0;
    std::uint64_t downloaded_ = 0;
    std::atomic<bool> is_stopped_ = false;  ///< Set when a violation reaches observe.stop_on.
};

/// The record of one request. It is sent to the host once: by send(), or else on destruction.
class RequestRecord {
public:
    RequestRecord(ProxyState& state, const Destination& to, std::string protocol);
    ~RequestRecord();
    AGENTBOX_IMMOVABLE(RequestRecord);

    /// Records why the request failed. A refusal is also reported as a violation.
    void end_with(const std::exception& fault);

    void count_sent(std::size_t bytes);
    void count_received(std::size_t bytes);
    void send();

    NetworkRequest fields;

private:
    ProxyState& state_;
    sys::Clock::time_point began_ = sys::Clock::now();
    bool is_sent_ = false;
};

}  // namespace agentbox::egress
