#pragma once

#include <string>
#include <vector>

#include "base/protocol/proxy_messages.hpp"
#include "helpers/proxy/http/head.hpp"
#include "model/egress/destination.hpp"

namespace agentbox::egress {

/// Replaces placeholders in requests with one task's secrets. It never changes, so any thread may use it.
class SecretInjector {
public:
    explicit SecretInjector(std::vector<protocol::SecretValue> secrets);

    /// Whether any secret is for this destination, whose replies could then echo it.
    [[nodiscard]] bool has_one_for(const Destination& to) const;

    /// Turns a secret's value back into its placeholder, wherever put_values would insert it. A program that
    /// has the secret's file may send the value there, and the leak check must not refuse that.
    void put_placeholders(Head& request, const Destination& to, Protocol protocol) const;

    struct Injection {
        std::vector<std::string> names;
        std::vector<protocol::Attempt> withheld;
        std::vector<std::string> to_mask;  ///< The texts to mask in the reply.
    };
    Injection put_values(Head& request, const Destination& to, Protocol protocol) const;

private:
    struct Entry {
        protocol::SecretValue secret;
        std::vector<HostPattern> hosts;
        std::string placeholder;
        std::vector<std::string> encodings;

        [[nodiscard]] bool is_for(const Destination& to, Protocol protocol) const;
        [[nodiscard]] bool may_go_in(const Head::Field& field) const;
    };

    std::vector<Entry> entries_;
};

}  // namespace agentbox::egress
