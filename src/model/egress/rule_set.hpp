#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <agentbox/network.hpp>

#include "base/net/address.hpp"
#include "base/protocol/attempt.hpp"
#include "model/egress/destination.hpp"

// What may leave a cell. These are pure functions: nothing here opens a socket or looks up a name.
namespace agentbox::egress {

struct Refusal {
    protocol::Rule rule{};
    std::string reason;  ///< Shown to the program. It names the rule that is needed.
};

/// How much of a connection the proxy reads.
enum class Handling : std::uint8_t { raw, tls_name, http };

/// The parts of an HTTP request that a rule can restrict.
struct RequestInfo {
    Protocol protocol{};
    std::string method;  ///< "WEBSOCKET" for an upgrade.
    std::string target;
    bool has_override = false;  ///< A header asks the server to take it for another method or path.
};

/// Throws PolicyError.
void check_rules(const std::vector<NetworkRule>& rules);

/// A policy's network rules, and each later tightening of them. Every list must allow a request. Within a
/// list, only the rules that match a host most closely apply to it.
class RuleSet {
public:
    explicit RuleSet(const std::vector<NetworkRule>& rules) { tighten(rules); }

    void tighten(const std::vector<NetworkRule>& rules) { lists_.push_back(parsed(rules)); }

    /// Adds, replaces or removes the one list that is not for ever.
    void restrict(const std::optional<std::vector<NetworkRule>>& rules) {
        if (std::exchange(is_restricted_, rules.has_value())) lists_.erase(lists_.begin() + 1);
        if (rules) lists_.insert(lists_.begin() + 1, parsed(*rules));
    }

    /// Whether a rule in force shares a destination with this one.
    [[nodiscard]] bool overlaps(const NetworkRule& rule) const;

    /// Whether the rules allow this host on any port.
    [[nodiscard]] bool knows(std::string_view host) const;

    /// Whether the destination is allowed by a rule other than "*" and those that are public_only.
    [[nodiscard]] bool names(const Destination& to) const;

    /// `protocol` affects only the wording of the reason.
    [[nodiscard]] std::optional<Refusal> judge_connection(const Destination& to, Protocol protocol) const;

    // These are for a destination that judge_connection has allowed.
    [[nodiscard]] Handling handling(const Destination& to) const;
    [[nodiscard]] std::optional<Refusal> judge_request(const Destination& to,
                                                       const RequestInfo& request) const;

    /// Whether the policy's own rules inspect the destination. If they do not, no secret is sent there, even
    /// if a tightening adds inspection.
    [[nodiscard]] bool is_inspected(const Destination& to) const;

    /// Judges an address that the destination resolved to. If it `is_own`, it leads to this host and would
    /// bypass the firewall, so it counts as internal.
    [[nodiscard]] std::optional<Refusal> judge_address(const Destination& to, const net::Address& address,
                                                       bool is_own = false) const;

    struct Entry {
        NetworkRule rule;
        HostPattern pattern;
    };
    using List = std::vector<Entry>;

    static List parsed(const std::vector<NetworkRule>& rules);
    static std::vector<const Entry*> closest(const List& list, const Destination& to);

private:
    std::vector<List> lists_;  ///< The policy's, any restriction, and the tightenings.
    bool is_restricted_ = false;
};

}  // namespace agentbox::egress
