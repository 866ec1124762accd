#pragma once

#include <string>
#include <string_view>

namespace agentbox::host {

/// The settings that commonly keep a host from building cells.
struct HostFacts {
    bool user_namespaces_off = false;
    bool unprivileged_clone_off = false;
    bool apparmor_restricts = false;
    std::string apparmor_profile{};  ///< The profile that confines this process.
    bool has_seccomp_filter = false;
    bool proc_is_masked = false;
    bool is_in_container = false;
};

HostFacts gather_host_facts();

/// Why the kernel is likely to have refused a step, and the fix, as indented lines to follow its error.
std::string explain_refusal(std::string_view error, const HostFacts& facts);

}  // namespace agentbox::host
