#include "model/policy/url.hpp"

#include <algorithm>

#include <agentbox/error.hpp>

#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "model/egress/destination.hpp"

namespace agentbox::policy {

Url parse_url(std::string_view text) {
    const auto require = [](bool holds, std::string_view what) {
        if (!holds) throw PolicyError{sys::format("the URL {}, as in https://example.com", what)};
    };
    Url url{.is_secure = sys::lowercase(text).starts_with("https://")};
    require(url.is_secure || sys::lowercase(text).starts_with("http://"),
            "must start with https:// or http://");
    require(std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter < '\x7F'; }),
            "must be ASCII with no spaces");
    text = text.substr(0, text.find('#')).substr(text.find("//") + 2);
    url.authority = text.substr(0, text.find_first_of("/?"));
    text.remove_prefix(url.authority.size());
    url.target = sys::format("{}{}", text.starts_with('/') ? "" : "/", text);
    require(url.authority.find('@') == std::string::npos, "must have no user or password");

    const auto colon = url.authority.ends_with(']') ? std::string::npos : url.authority.rfind(':');
    url.host = url.authority.substr(0, colon);
    url.port = url.is_secure ? "443" : "80";
    if (colon != std::string::npos) url.port = url.authority.substr(colon + 1);
    if (url.host.starts_with('[') && url.host.ends_with(']'))
        url.host = url.host.substr(1, url.host.size() - 2);
    const auto port = sys::leading_number(url.port).value_or(0);
    require(!url.host.empty() && port > 0 && port <= 65'535 && std::to_string(port) == url.port,
            "needs a host, and any port from 1 to 65535");
    return url;
}

void check_server(const Remote& remote) {
    const auto url = parse_url(remote.url);
    if (url.target.find('?') != std::string::npos) throw PolicyError{"the URL must have no query"};
    const auto host = egress::parse_host(url.host).value_or("");
    const bool is_loopback =
        host == "localhost" || host == "::1" ||
        (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
    if (!url.is_secure && !is_loopback && !remote.insecure)
        throw PolicyError{
            "http:// would show the token to the network; use https://, or set remote.insecure"};
}

}  // namespace agentbox::policy
