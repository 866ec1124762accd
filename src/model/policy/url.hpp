#pragma once

#include <string>
#include <string_view>

#include <agentbox/policy.hpp>

namespace agentbox::policy {

struct Url {
    bool is_secure = false;
    std::string authority;
    std::string host;
    std::string port;
    std::string target;
};

/// Throws a PolicyError that leaves the text out, since an address is often a secret.
Url parse_url(std::string_view text);

/// Checks [remote]. The token must not cross a network unencrypted unless the policy allows that.
void check_server(const Remote& remote);

}  // namespace agentbox::policy
