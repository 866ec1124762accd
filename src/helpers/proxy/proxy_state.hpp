#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/protocol/proxy_messages.hpp"
#include "features/leaks/search.hpp"
#include "helpers/proxy/connection_limit.hpp"
#include "helpers/proxy/errors.hpp"
#include "helpers/proxy/own_addresses.hpp"
#include "helpers/proxy/secret_injector.hpp"
#include "helpers/proxy/tls.hpp"

namespace agentbox::egress {

using HostChannel = protocol::Channel<protocol::FromCellProxy, protocol::ToCellProxy>;

/// Made once by the main proxy process, and inherited by each cell's proxy.
struct Setup {
    explicit Setup(protocol::ProxyPlan given) : plan{std::move(given)} {}

    static constexpr std::uint64_t most_connections_ever = 4096;

    [[nodiscard]] std::uint64_t connections() const {
        return std::min(plan.connections.value_or(most_connections_ever), most_connections_ever);
    }

    protocol::ProxyPlan plan;
    Patterns patterns{plan.detect, plan.patterns};
    Verifier verifier{plan.upstream_ca};
};

/// The state that one cell's connections share. Any thread may use it.
class Desk {
public:
    Desk(const Setup& setup, const OwnAddresses& own_addresses, const protocol::ProxySecrets& order,
         HostChannel& host);

    [[nodiscard]] std::shared_ptr<const Rulebook> rules() const;
    void tighten(const std::vector<NetworkRule>& rules);

    void tell(const protocol::FromCellProxy& message);
    void report(protocol::Attempt attempt);

    /// Masks, escapes and shortens text that the program chose, for a result or a log.
    [[nodiscard]] std::string harmless(std::string_view text) const;

    /// Waits until the rate allows another request.
    void take_turn(const Halt& halt);

    // These count bytes that are about to pass, and throw Refused if they may not.
    void spend_upload(std::uint64_t bytes);
    void spend_download(std::uint64_t bytes);
    void check_download(std::uint64_t bytes) const;

    const Setup& setup;
    const OwnAddresses& own_addresses;
    const Guarded guarded;
    const Vault vault;
    Authority authority;
    Slots slots;

private:
    void check_running() const;

    HostChannel& host_;
    std::mutex host_mutex_;
    mutable std::mutex mutex_;
    std::shared_ptr<const Rulebook> rules_;
    sys::Clock::time_point next_turn_;
    std::uint64_t uploaded_ = 0;
    std::uint64_t downloaded_ = 0;
    std::atomic<bool> is_stopped_ = false;  ///< Set when a violation reaches observe.stop_on.
};

/// The record of one request. It is sent to the host once: by send(), or else on destruction.
class Visit {
public:
    Visit(Desk& desk, const Destination& to, std::string protocol);
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    Visit(Visit&&) = delete;
    Visit& operator=(Visit&&) = delete;
    ~Visit();

    /// Records why the request failed. A refusal is also reported as a violation.
    void end_with(const std::exception& fault);

    void count_sent(std::size_t bytes);
    void count_received(std::size_t bytes);
    void send();

    NetworkRequest record;

private:
    Desk& desk_;
    sys::Clock::time_point began_ = sys::Clock::now();
    bool is_sent_ = false;
};

}  // namespace agentbox::egress
