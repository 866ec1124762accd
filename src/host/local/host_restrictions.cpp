#include "host/local/host_restrictions.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/mount.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"

namespace agentbox::host {
namespace {

std::string first_line(const std::string& path) {
    const auto text = sys::try_read_file(path).value_or("");
    return std::string{sys::trim(std::string_view{text}.substr(0, text.find_first_of({"\n\0", 2})))};
}

bool has_masked_proc() {
    const auto mounts = sys::parse_mounts(sys::try_read_file("/proc/self/mountinfo").value_or(""));
    return std::ranges::any_of(mounts, [](const auto& mount) {
        return mount.point.starts_with("/proc/") && !mount.point.starts_with("/proc/sys/fs/binfmt_misc") &&
               mount.point != "/proc/fs/nfsd";  // The kernel keeps those two empty for mounting on.
    });
}

/// Looks for the markers that Docker, Podman, systemd-nspawn, LXC and Kubernetes leave.
bool is_in_container() {
    return sys::try_status("/.dockerenv") || sys::try_status("/run/.containerenv") ||
           sys::try_status("/run/systemd/container") ||
           !sys::host_variable("KUBERNETES_SERVICE_HOST").empty();
}

std::string sysctl_fix(std::string_view cause, std::string_view setting, const HostFacts& facts) {
    return sys::format(
        "\n  {}\n  Run{}: sudo sysctl -w {}, and put that setting in /etc/sysctl.d/ to keep it.", cause,
        facts.is_in_container ? " on the container's host" : "", setting);
}

constexpr std::string_view masked_proc =
    "\n  Parts of /proc are masked, as in a container, so the kernel refuses a cell a /proc of its own."
    "\n  Docker:     docker run --security-opt systempaths=unconfined"
    "\n  Kubernetes: hostUsers: false, and securityContext: {procMount: Unmasked}"
    "\n  systemd:    ProtectKernelTunables=no, ProtectKernelLogs=no and ProcSubset=all";

constexpr std::string_view confined =
    "\n  A seccomp filter or AppArmor profile, such as a container's default, forbids namespaces or mounts."
    "\n  Docker:     docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    " --security-opt systempaths=unconfined"
    "\n  Kubernetes: hostUsers: false, and securityContext: {seccompProfile: {type: Unconfined},"
    " appArmorProfile: {type: Unconfined}, procMount: Unmasked}"
    "\n  systemd:    RestrictNamespaces=no, and @mount in any SystemCallFilter=";

constexpr std::string_view apparmor_restriction =
    "\n  AppArmor restricts user namespaces on this host, as Ubuntu does from 24.04. Install agentbox's "
    "profile:"
    "\n  agentbox doctor --apparmor-profile | sudo tee /etc/apparmor.d/agentbox"
    "\n  sudo apparmor_parser --replace /etc/apparmor.d/agentbox";

// AppArmor restricts a container with apparmor=unconfined like any process with no profile. Only the
// container's host can load a profile, and it cannot match the helper's path inside the container, so this
// profile is applied by name.
constexpr std::string_view apparmor_restriction_in_container =
    "\n  AppArmor restricts user namespaces on this container's host, as Ubuntu does from 24.04. On that "
    "host, run:"
    "\n  echo 'abi <abi/4.0>, profile agentbox-container flags=(unconfined) { userns, }'"
    " | sudo tee /etc/apparmor.d/agentbox-container"
    "\n  sudo apparmor_parser --replace /etc/apparmor.d/agentbox-container"
    "\n  Docker:     docker run --security-opt seccomp=unconfined --security-opt apparmor=agentbox-container"
    " --security-opt systempaths=unconfined"
    "\n  Kubernetes: hostUsers: false, and securityContext: {seccompProfile: {type: Unconfined},"
    " appArmorProfile: {type: Localhost, localhostProfile: agentbox-container}, procMount: Unmasked}";

}  // namespace

HostFacts gather_host_facts() {
    const auto status = sys::try_read_file("/proc/self/status").value_or("");
    return {
        .user_namespaces_off = first_line("/proc/sys/user/max_user_namespaces") == "0",
        .unprivileged_clone_off = first_line("/proc/sys/kernel/unprivileged_userns_clone") == "0",
        .apparmor_restricts = first_line("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
        .apparmor_profile = first_line("/proc/self/attr/apparmor/current"),
        .has_seccomp_filter = sys::keyed_number(status, "Seccomp:") == 2U,
        .proc_is_masked = has_masked_proc(),
        .is_in_container = is_in_container(),
    };
}

std::string explain_refusal(std::string_view error, const HostFacts& facts) {
    if (facts.user_namespaces_off) {
        return sysctl_fix("User namespaces are turned off on this host.", "user.max_user_namespaces=15000",
                          facts);
    }
    if (facts.unprivileged_clone_off) {
        return sysctl_fix("User namespaces are kept for root on this host.",
                          "kernel.unprivileged_userns_clone=1", facts);
    }
    if (facts.proc_is_masked && error.find("mount proc") != std::string_view::npos)
        return std::string{masked_proc};
    if (facts.apparmor_restricts && facts.is_in_container)
        return std::string{apparmor_restriction_in_container};
    if (facts.has_seccomp_filter || facts.apparmor_profile.ends_with("(enforce)"))
        return std::string{confined};
    if (facts.apparmor_restricts) return std::string{apparmor_restriction};
    return "\n  Cells need user namespaces, and to mount in them. A chroot, a security module such as "
           "SELinux, or"
           "\n  the user.max_*_namespaces sysctls can forbid that; the kernel's log may say which.";
}

}  // namespace agentbox::host
