#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/network.hpp>

#include "base/net/address.hpp"
#include "base/protocol/attempt.hpp"
#include "model/egress/destination.hpp"

// What may leave a cell. These are pure functions: nothing here opens a socket or looks up a name.
namespace agentbox::egress {

struct Refusal {
    protocol::Rule rule{};
    std::string reason;  ///< For the program, with the rule that it needs.
};

/// How much of a connection the proxy reads.
enum class Handling : std::uint8_t { raw, tls_name, http };

/// What a rule can narrow.
struct Question {
    Protocol protocol{};
    std::string method;  ///< "WEBSOCKET" for an upgrade.
    std::string target;
    bool has_override = false;  ///< A header asks the server to take it for another method or path.
};

/// Throws PolicyError.
void check_rules(const std::vector<NetworkRule>& rules);

/// A policy's rules, and each tightening of them. All must agree to let anything pass. Of each list, only the
/// rules that name a host most closely apply to it.
class Rulebook {
public:
    explicit Rulebook(const std::vector<NetworkRule>& rules) { tighten(rules); }

    void tighten(const std::vector<NetworkRule>& rules) { lists_.push_back(parsed(rules)); }

    /// Whether a rule in force shares a destination with this one.
    [[nodiscard]] bool overlaps(const NetworkRule& rule) const;

    /// On any port.
    [[nodiscard]] bool knows(std::string_view host) const;

    /// Whether more than "*", or a rule that is as limited to public addresses, lets it pass.
    [[nodiscard]] bool names(const Destination& to) const;

    /// `protocol` only words the reason.
    [[nodiscard]] std::optional<Refusal> judge_connection(const Destination& to, Protocol protocol) const;

    // These are for a destination that has passed.
    [[nodiscard]] Handling handling(const Destination& to) const;
    [[nodiscard]] std::optional<Refusal> judge_request(const Destination& to, const Question& question) const;

    /// By the policy's own rules. Where it is not, no tightening makes a secret go.
    [[nodiscard]] bool is_inspected(const Destination& to) const;

    /// For an address that the destination's name has resolved to, or that it is. One that `is_own` leads to
    /// this host, where it would pass the firewall, so it counts as internal.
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
    std::vector<List> lists_;
};

}  // namespace agentbox::egress
