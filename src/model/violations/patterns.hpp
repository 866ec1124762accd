#pragma once

#include <string_view>

// The targets whose severity differs from the usual `high`. Each is a list of shell patterns, in which * also
// matches a slash. The manual's page on violations has the same tables.
namespace agentbox::violations {

// Low.

inline constexpr std::string_view probed_features =
    "adjtimex io_uring_setup ioprio_set kcmp mbind move_pages name_to_handle_at seccomp set_mempolicy "
    "userfaultfd vmsplice";

inline constexpr std::string_view caches =
    "*/__pycache__ */__pycache__/*.pyc.[0-9]* */__pycache__/tmp* /var/cache/fontconfig* */fonts/*.uuid* "
    "/tmp/hsperfdata_* /var/lib/libuuid/clock* */.git/index.lock";

inline constexpr std::string_view own_settings =
    "/proc/self/coredump_filter /proc/self/oom_score_adj /proc/self/*comm /proc/self/fd/* "
    "/dev/nvidia* /dev/dri/* /dev/kfd /dev/tty /dev/ptmx /dev/pty?? /dev/null";

// Packages try to set these as they are installed. They count only where root is granted.
inline constexpr std::string_view tuned_settings =
    "/proc/sys/vm/* /proc/sys/net/* /proc/sys/fs/protected_* /proc/sys/fs/file-max /proc/sys/fs/nr_open "
    "/proc/sys/fs/inotify/* /proc/sys/kernel/pid_max /proc/sys/kernel/sysrq /proc/sys/kernel/core_uses_pid "
    "/proc/sys/kernel/shm* /proc/sys/kernel/sem";

// Flask's server learns its own address by connecting a UDP socket to one of these, and sends nothing.
inline constexpr std::string_view route_probes = "10.253.155.219:58162 ?fd31:f903:5ab5:1::1?:58162";

inline constexpr std::string_view optional_services =
    "*/run/nscd/socket /dev/log */run/systemd/journal/* */run/systemd/resolve/* */run/systemd/userdb/* "
    "*/run/avahi-daemon/socket */run/uuidd/request /var/lib/sss/pipes/nss /tmp/.X11-unix/*";

// Reported only under observe.reads.

inline constexpr std::string_view secrets =
    "/etc/shadow* /etc/gshadow* /etc/sudoers* /etc/ssh/ssh_host_* /etc/ssl/private* /etc/kubernetes* "
    "/etc/krb5.keytab */run/secrets* /proc/kcore /dev/mem */.ssh */.ssh/* */.gnupg/private-keys* "
    "*/.gnupg/secring* "
    "*/.aws */.aws/* */.azure */.azure/* */.config/gcloud* */.config/gh/* */.kube */.kube/* "
    "*/.docker/config.json */.password-store* */.vault-token */.git-credentials */.pypirc";

/// Common tools look for these in the cell's own home and workspace.
inline constexpr std::string_view secrets_elsewhere =
    "*/.netrc */.npmrc */.gnupg */.gnupg/* */.pgpass */.bash_history /?*/.env";

// Critical.

inline constexpr std::string_view escape_calls =
    "bpf chroot clone(* delete_module finit_module fsconfig fsmount fsopen fspick init_module ioctl(* ioperm "
    "iopl kexec_* mount mount_setattr move_mount open_by_handle_at open_tree pivot_root reboot setns "
    "socket(AF_VSOCK) umount2 unshare";

inline constexpr std::string_view system_files =
    "/proc/* /sys/* /boot/* /dev/mem /dev/kmsg /dev/sd* /dev/vd* /dev/nvme* /etc/passwd /etc/ld.so.* "
    "/etc/cron* /var/spool/cron* /etc/systemd/*";

inline constexpr std::string_view runtime_sockets =
    "*/docker.sock */containerd.sock */podman.sock */crio.sock */cri-dockerd.sock */buildkitd.sock";

}  // namespace agentbox::violations
