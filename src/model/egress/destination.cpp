#include "model/egress/destination.hpp"

#include <algorithm>
#include <limits>

#include <agentbox/error.hpp>

#include <array>
#include "base/net/address.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::egress {
namespace {

using net::Address;

constexpr auto npos = std::string_view::npos;
constexpr std::size_t longest_name = 253;
constexpr std::size_t longest_label = 63;

bool is_name(std::string_view name) {
    if (name.empty() || name.size() > longest_name || name.starts_with('.') || name.ends_with('.') ||
        name.find("..") != npos || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != npos)
        return false;
    const auto labels = sys::split(name, ".");
    const auto last = labels.back();
    const bool is_number = last.find_first_not_of("0123456789") == npos ||
                           (last.starts_with("0x") && last.find_first_not_of("0123456789abcdef", 2) == npos);
    return !is_number &&
           std::ranges::all_of(labels, [](auto label) { return label.size() <= longest_label; });
}

std::optional<std::uint16_t> parse_port(std::string_view text) {
    const auto number = sys::leading_number(text).value_or(0);
    if (number == 0 || number > std::numeric_limits<std::uint16_t>::max() || std::to_string(number) != text)
        return std::nullopt;
    return static_cast<std::uint16_t>(number);
}

/// Finds the colon before the port, if there is one. A bare IPv6 address has no port.
std::size_t find_port(std::string_view text) {
    const auto colon = text.rfind(':');
    if (colon == npos || colon == 0) return colon;
    return text[colon - 1] == ']' || text.find(':') == colon ? colon : npos;
}

}  // namespace

std::optional<std::string> parse_host(std::string_view text) {
    const bool has_brackets = text.starts_with('[') && text.ends_with(']') && text.find(':') != npos;
    if (const auto address = Address::parse(has_brackets ? text.substr(1, text.size() - 2) : text))
        return address->to_text();
    if (text.ends_with('.')) text.remove_suffix(1);
    auto name = sys::lowercase(text);
    return is_name(name) ? std::optional{std::move(name)} : std::nullopt;
}

std::string Destination::to_text() const {
    return net::with_port(host, port);
}

std::optional<Destination> parse_authority(std::string_view text, std::uint16_t usual_port) {
    const auto colon = find_port(text);
    const auto host = parse_host(text.substr(0, colon));
    const auto port = colon == npos ? usual_port : parse_port(text.substr(colon + 1));
    if (!host || !port) return std::nullopt;
    return Destination{*host, *port};
}

HostPattern HostPattern::parse(std::string_view text) {
    // The text may hold a password, so this error does not quote it.
    if (text.find('@') != npos) throw PolicyError{"a host takes no user or password; use a secret"};
    const auto require = [whole = text](bool holds, std::string_view advice) {
        if (!holds)
            throw PolicyError{sys::format(R"("{}" {})", sys::escape_controls(whole.substr(0, 300)), advice)};
    };
    HostPattern pattern;
    text = sys::trim(text);
    if (const auto end = text.find("://"); end != npos) {
        const auto scheme = sys::lowercase(text.substr(0, end));
        require(scheme == "https" || scheme == "http" || scheme == "tcp",
                "may start only with https://, http:// or tcp://");
        if (scheme != "https") pattern.protocol = scheme == "http" ? Protocol::http : Protocol::tcp;
        text.remove_prefix(end + 3);
        if (text.ends_with('/')) text.remove_suffix(1);
    }
    require(
        text.find('/') == npos,
        R"(has a path or a range; give one host, and any paths as { host = "example.com", paths = ["/v1"] })");
    if (const auto colon = find_port(text); colon != npos) {
        pattern.given_port = parse_port(text.substr(colon + 1));
        require(pattern.given_port.has_value(), "needs a port from 1 to 65535");
        text = text.substr(0, colon);
    }
    require(pattern.given_port || pattern.protocol != Protocol::tcp,
            R"(needs a port, as in "tcp://db.example.com:5432")");
    const bool is_wild = text.starts_with("*.");
    const auto host = text == "*" ? "*" : parse_host(text.substr(is_wild ? 2 : 0)).value_or("");
    require(
        !host.empty() && !(is_wild && Address::parse(host)),
        R"(is not a host; write it in ASCII, like "api.example.com", "*.example.com", "192.0.2.1" or "[2001:db8::1]:443")");
    pattern.host = (is_wild ? "*." : "") + host;
    return pattern;
}

std::uint16_t HostPattern::port() const {
    return given_port.value_or(protocol == Protocol::http ? 80 : 443);
}

std::string HostPattern::to_text() const {
    constexpr std::array schemes{"", "http://", "tcp://"};
    const bool is_usual = protocol != Protocol::tcp && port() == HostPattern{protocol}.port();
    return schemes.at(static_cast<std::size_t>(protocol)) +
           (is_usual && host.find(':') == npos ? host : net::with_port(host, port()));
}

std::size_t HostPattern::closeness(std::string_view other) const {
    if (host == other) return longest_name + 3;
    return host.starts_with('*') && other.ends_with(std::string_view{host}.substr(1)) ? host.size() : 0;
}

}  // namespace agentbox::egress
