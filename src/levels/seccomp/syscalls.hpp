#pragma once

#include <string_view>

// System calls by name. One that is in no list, or that libseccomp or this architecture does not know,
// fails with ENOSYS, so that a libc falls back to an older call.
namespace agentbox::levels {

inline constexpr std::string_view allowed_calls =
    // Descriptors and waiting.
    "close close_range copy_file_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait "
    "epoll_pwait2 epoll_wait eventfd eventfd2 fadvise64 flock lseek pipe pipe2 poll ppoll pread64 preadv "
    "preadv2 pselect6 pwrite64 pwritev pwritev2 read readahead readv select sendfile splice tee write "
    "writev "
    // Files.
    "access chdir chmod chown creat faccessat faccessat2 fallocate fchdir fchmod fchmodat fchown fchownat "
    "fdatasync fgetxattr flistxattr fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd "
    "getdents getdents64 getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch lchown "
    "lgetxattr link linkat listxattr llistxattr lremovexattr lsetxattr lstat mkdir mkdirat mknod mknodat "
    "newfstatat open openat openat2 readlink readlinkat removexattr rename renameat renameat2 rmdir "
    "setxattr stat statfs statx symlink symlinkat sync_file_range truncate umask unlink unlinkat utime "
    "utimensat utimes "
    // Memory.
    "brk get_mempolicy madvise membarrier mlock mlock2 mlockall mmap mprotect mremap msync munlock "
    "munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    // Processes and threads.
    "arch_prctl execve execveat exit exit_group fork futex futex_waitv getcpu getpgid getpgrp getpid "
    "getppid getpriority getrlimit getrusage getsid gettid ioprio_get pidfd_open prctl restart_syscall rseq "
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam "
    "sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setparam sched_setscheduler "
    "sched_yield set_robust_list set_tid_address setpgid setpriority setsid sysinfo times uname vfork wait4 "
    "waitid "
    // Identity. The setters reach only the ids that are mapped, which is usually one.
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid "
    "setgroups setregid setresgid setresuid setreuid setuid "
    // A program may confine itself further, though not with a filter where init listens.
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp "
    // Signals, clocks and randomness.
    "alarm clock_getres clock_gettime clock_nanosleep getitimer getrandom gettimeofday kill nanosleep pause "
    "pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend "
    "rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 tgkill time timer_create "
    "timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime "
    "timerfd_settime tkill "
    // Sockets and IPC, within the cell's namespaces.
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg "
    "sendmmsg sendmsg sendto setsockopt shutdown mq_getsetattr mq_notify mq_open mq_timedreceive "
    "mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt "
    "shmget";

/// The filters decide these by their arguments, as they do ioctl and the calls that make sockets.
inline constexpr std::string_view examined_calls = "clone clone3 fcntl prlimit64 setrlimit";

/// These fail with EPERM.
inline constexpr std::string_view forbidden_calls =
    "acct add_key adjtimex bpf chroot clock_adjtime clock_settime delete_module fanotify_init fanotify_mark "
    "finit_module fsconfig fsmount fsopen fspick init_module io_uring_enter io_uring_register "
    "io_uring_setup ioperm iopl ioprio_set kcmp kexec_file_load kexec_load keyctl mbind migrate_pages "
    "modify_ldt mount mount_setattr move_mount move_pages name_to_handle_at open_by_handle_at open_tree "
    "perf_event_open pidfd_getfd pivot_root process_madvise process_vm_readv process_vm_writev ptrace "
    "quotactl quotactl_fd reboot request_key set_mempolicy setdomainname sethostname setns settimeofday "
    "swapoff swapon syslog umount2 unshare userfaultfd vhangup vmsplice";

/// Of those, `debuggers` allows these. The kernel keeps them to the cell's programs.
inline constexpr std::string_view debugging_calls = "kcmp process_vm_readv process_vm_writev ptrace";

/// With one id on the host, these succeed and do nothing.
inline constexpr std::string_view pretended_calls =
    "chown fchown fchownat lchown setfsgid setfsuid setgid setgroups setregid setresgid setresuid setreuid "
    "setuid";

/// These would flush the host's disks. A cell's own files do not outlast it, so they succeed and do nothing.
inline constexpr std::string_view ignored_calls = "sync syncfs";

// With no namespaces, the allowed calls below would reach the host, so they get other answers.

/// Init performs these on the program's behalf, within its private folder.
inline constexpr std::string_view brokered_calls =
    "chmod chown fchmod fchmodat fchown fchownat lchown utimensat";

/// These fail with EOPNOTSUPP, as on a file system without them. fallocate can pass the limit on a file's
/// size.
inline constexpr std::string_view unsupported_calls =
    "fallocate fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr "
    "lremovexattr lsetxattr removexattr setxattr";

/// These fail with EPERM.
inline constexpr std::string_view host_wide_calls =
    "bind connect listen inotify_add_watch mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend "
    "mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget "
    "futimesat utime utimes";

/// These, like setpriority, may name only the calling thread or its process.
inline constexpr std::string_view scheduling_calls = "sched_setaffinity sched_setparam sched_setscheduler";

/// What a cell's proxy may call, whatever the arguments.
inline constexpr std::string_view proxy_calls =
    "read write readv writev pread64 lseek close fcntl fstat newfstatat statx stat access faccessat poll "
    "ppoll eventfd2 accept4 connect shutdown getsockname getpeername getsockopt setsockopt recvfrom recvmsg "
    "sendto sendmsg sendmmsg mmap munmap mremap mprotect madvise brk futex rseq set_robust_list sched_yield "
    "sched_getaffinity rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall clock_gettime gettimeofday "
    "time getrandom getpid gettid getuid geteuid getgid getegid uname sysinfo exit exit_group";

}  // namespace agentbox::levels
