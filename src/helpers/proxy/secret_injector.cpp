#include "helpers/proxy/secret_injector.hpp"

#include <algorithm>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "features/leaks/secret_masker.hpp"

namespace agentbox::egress {
namespace {

using protocol::Rule;

constexpr std::size_t shortest_distinctive_secret = 16;
constexpr std::string_view basic = "basic ";

/// A header's value as the server will read it: Basic credentials are decoded.
class Credentials {
public:
    explicit Credentials(std::string& value)
        : value_{value}, is_basic_{sys::lowercase(value).starts_with(basic)} {
        text_ = is_basic_ ? sys::from_base64(sys::trim(value.substr(basic.size()))) : value;
    }

    [[nodiscard]] bool has(const std::string& part) const { return text_.find(part) != std::string::npos; }

    /// Replaces only the first occurrence, so that a request cannot grow without bound.
    void replace(const std::string& from, const std::string& to) {
        text_.replace(text_.find(from), from.size(), to);
        value_ = is_basic_ ? value_.substr(0, basic.size()) + encoded() : text_;
    }

    [[nodiscard]] std::string encoded() const { return is_basic_ ? sys::to_base64(text_) : ""; }

private:
    std::string& value_;
    bool is_basic_;
    std::string text_;
};

}  // namespace

bool SecretInjector::Entry::is_for(const Destination& to, Protocol protocol) const {
    return protocol == Protocol::https && std::ranges::any_of(hosts, [&](const HostPattern& host) {
               return host.closeness(to.host) > 0 && host.given_port.value_or(to.port) == to.port;
           });
}

bool SecretInjector::Entry::may_go_in(const Head::Field& field) const {
    const bool has_expired =
        secret.expiry && sys::Clock::now().time_since_epoch() >= std::chrono::nanoseconds{*secret.expiry};
    return !has_expired && std::ranges::any_of(secret.headers, [&](const std::string& name) {
        return sys::lowercase(name) == sys::lowercase(field.name);
    });
}

SecretInjector::SecretInjector(std::vector<protocol::SecretValue> secrets) {
    for (auto& secret : secrets) {
        if (secret.hosts.empty()) continue;
        Entry& entry = entries_.emplace_back(Entry{.placeholder = protocol::placeholder_for(secret.name)});
        for (const auto& host : secret.hosts) entry.hosts.push_back(HostPattern::parse(host));
        entry.encodings = encodings_of(secret.value);
        entry.secret = std::move(secret);
    }
}

bool SecretInjector::has_one_for(const Destination& to) const {
    return std::ranges::any_of(entries_,
                               [&](const Entry& entry) { return entry.is_for(to, Protocol::https); });
}

void SecretInjector::put_placeholders(Head& request, const Destination& to, Protocol protocol) const {
    for (const auto& entry : entries_) {
        if (!entry.secret.is_in_cell || !entry.is_for(to, protocol)) continue;
        for (auto& field : request.fields) {
            if (Credentials given{field.value}; entry.may_go_in(field) && given.has(entry.secret.value))
                given.replace(entry.secret.value, entry.placeholder);
        }
    }
}

SecretInjector::Injection SecretInjector::put_values(Head& request, const Destination& to,
                                                     Protocol protocol) const {
    Injection injection;
    for (const auto& entry : entries_) {
        if (entry.is_for(to, Protocol::https)) {
            std::ranges::copy(entry.encodings, std::back_inserter(injection.to_mask));
        } else if (entry.secret.value.size() >= shortest_distinctive_secret) {
            injection.to_mask.push_back(entry.secret.value);
        }
        std::vector<std::string> filled;  // Only one header of each name gets the secret.
        for (auto& field : request.fields) {
            Credentials given{field.value};
            if (!given.has(entry.placeholder) || std::ranges::count(filled, sys::lowercase(field.name)) > 0)
                continue;
            if (entry.is_for(to, protocol) && entry.may_go_in(field)) {
                given.replace(entry.placeholder, entry.secret.value);
                filled.push_back(sys::lowercase(field.name));
                if (!given.encoded().empty()) injection.to_mask.push_back(given.encoded());
            } else {
                injection.withheld.push_back(
                    {entry.is_for(to, protocol) ? Rule::secret_withheld : Rule::secret_misdirected,
                     sys::format("secret {} to {}", entry.secret.name, to.to_text())});
            }
        }
        if (!filled.empty()) injection.names.push_back(entry.secret.name);
    }
    return injection;
}

}  // namespace agentbox::egress
