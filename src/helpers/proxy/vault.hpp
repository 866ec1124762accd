#pragma once

#include <string>
#include <vector>

#include "base/protocol/proxy_messages.hpp"
#include "helpers/proxy/http/head.hpp"
#include "model/egress/destination.hpp"

namespace agentbox::egress {

/// One task's secrets. It never changes, so threads share it freely.
class Vault {
public:
    explicit Vault(std::vector<protocol::SecretValue> secrets);

    /// Whether a reply from there could hold a secret.
    [[nodiscard]] bool has_one_for(const Destination& to) const;

    /// A program that has a secret's file may send the value where the placeholder would become it.
    void put_placeholders(Head& request, const Destination& to, Protocol protocol) const;

    struct Filling {
        std::vector<std::string> names;
        std::vector<protocol::Attempt> withheld;
        std::vector<std::string> to_scrub;  ///< From the reply.
    };
    Filling put_values(Head& request, const Destination& to, Protocol protocol) const;

private:
    struct Entry {
        protocol::SecretValue secret;
        std::vector<HostPattern> hosts;
        std::string placeholder;
        std::vector<std::string> spellings;

        [[nodiscard]] bool is_for(const Destination& to, Protocol protocol) const;
        [[nodiscard]] bool may_go_in(const Head::Field& field) const;
    };

    std::vector<Entry> entries_;
};

}  // namespace agentbox::egress
