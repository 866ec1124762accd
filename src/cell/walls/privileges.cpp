#include "cell/walls/privileges.hpp"

#include <sys/capability.h>
#include <sys/prctl.h>

#include <algorithm>
#include <memory>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"

namespace agentbox::cell {
namespace {

struct FreeCapabilities {
    void operator()(cap_t set) const { ::cap_free(set); }
};
using Capabilities = std::unique_ptr<std::remove_pointer_t<cap_t>, FreeCapabilities>;

Capabilities own(cap_t set) {
    sys::check(set == nullptr ? -1 : 0, "read capabilities");
    return Capabilities{set};
}

}  // namespace

void map_identity(unsigned outer_user, unsigned outer_group, unsigned inner) {
    sys::write_setting(AT_FDCWD, "/proc/self/setgroups", "deny");
    sys::write_setting(AT_FDCWD, "/proc/self/uid_map", sys::format("{} {} 1", inner, outer_user));
    sys::write_setting(AT_FDCWD, "/proc/self/gid_map", sys::format("{} {} 1", inner, outer_group));
}

void drop_bounding_set(const std::vector<int>& kept) {
    cap_value_t capability = 0;
    while (std::ranges::count(kept, capability) > 0 || ::cap_drop_bound(capability) == 0) ++capability;
    // Only a number past the kernel's last capability is invalid.
    sys::check(errno == EINVAL && ::cap_get_bound(capability) < 0 && capability > CAP_AUDIT_READ ? 0 : -1,
               "drop capability {} from the bounding set", capability);
}

void keep_only_capabilities(const std::vector<int>& kept) {
    const auto wanted = own(::cap_init());
    for (const cap_value_t capability : kept) {
        for (const auto set : {CAP_PERMITTED, CAP_EFFECTIVE})
            ::cap_set_flag(wanted.get(), set, 1, &capability, CAP_SET);
    }
    sys::check(::cap_set_proc(wanted.get()), "drop capabilities");  // The ambient set goes with these.
    if (::cap_compare(own(::cap_get_proc()).get(), wanted.get()) != 0)
        throw HostError{"capabilities were still held after they were dropped"};
}

void refuse_new_privileges() {
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "refuse new privileges");
}

void drop_capabilities() {
    keep_only_capabilities({});
    refuse_new_privileges();
}

void drop_all_privileges() {
    cap_flag_value_t may_drop = CAP_CLEAR;
    sys::check(::cap_get_flag(own(::cap_get_proc()).get(), CAP_SETPCAP, CAP_EFFECTIVE, &may_drop),
               "read capabilities");
    // If the bounding set must stay, no_new_privs still keeps exec from using it.
    if (may_drop == CAP_SET) drop_bounding_set();
    drop_capabilities();
}

void set_dumpable(bool dumpable) {
    sys::check(::prctl(PR_SET_DUMPABLE, dumpable ? 1 : 0, 0, 0, 0), "set whether the process is dumpable");
}

void set_rlimit(int resource, std::uint64_t value, const char* name) {
    rlimit limit{};
    sys::check(::getrlimit(resource, &limit), "read the limit on {}", name);
    value = std::min<std::uint64_t>(value, limit.rlim_max);
    limit = {value, value};
    sys::check(::setrlimit(resource, &limit), "limit {} to {}", name, value);
}

}  // namespace agentbox::cell
