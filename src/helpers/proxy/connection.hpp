#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "helpers/proxy/http/reader.hpp"
#include "helpers/proxy/proxy_state.hpp"

namespace agentbox::egress {

/// One of a program's connections, from its first byte to its last.
class Connection {
public:
    /// `to` has the name that the program looked up, or else the address that it gave.
    Connection(ProxyState& state, sys::Fd socket, Destination to, bool is_one_too_many);

    /// Runs on the connection's own thread.
    void serve();

    // These are called on the main thread of the cell's proxy.
    void cut() { cancellation_.cancel(); }
    [[nodiscard]] bool has_hung_up() const;

    /// When its last reply ended, or time_point::max() unless it is between requests.
    [[nodiscard]] sys::Clock::time_point idle_since() const { return idle_since_; }

    /// Cuts the connection unless the tighter rules would also have allowed it, and handled it in the same
    /// way.
    void enforce_tightening(const RuleSet& before, const RuleSet& now);

private:
    friend class Transaction;

    void relay(Handling handling);
    void serve_http(const std::optional<Refusal>& refusal);
    bool await_next_request(MessageReader& requests);
    void acquire_permit();
    void linger();

    /// Throws Refused unless the name that the program gave, in TLS or in a Host header, is the
    /// destination's.
    void check_name(const std::optional<Destination>& given, std::string_view as);
    void set_request_info(std::optional<RequestInfo> request_info);

    ProxyState& state_;
    Cancellation cancellation_;
    Stream program_;
    std::unique_ptr<Stream> server_;
    ConnectionLimit::Permit permit_{state_.connection_limit, server_};
    std::atomic<sys::Clock::time_point> idle_since_ = sys::Clock::time_point::max();
    bool is_one_too_many_;

    std::mutex mutex_;  ///< Held to write the members below, and for the main thread to read them.
    Destination to_;
    std::optional<RequestInfo> request_info_;
};

}  // namespace agentbox::egress
