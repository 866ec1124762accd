#include "helpers/git/confinement.hpp"

#include <linux/capability.h>
#include <linux/landlock.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/text.hpp"
#include "cell/walls/confine.hpp"
#include "cell/walls/landlock.hpp"
#include "cell/walls/privileges.hpp"
#include "levels/seccomp/filter_builder.hpp"

namespace agentbox::git {
namespace {

constexpr const char* calls_for_files_and_memory =
    "read write pread64 pwrite64 lseek close fcntl fstat newfstatat statx stat lstat access faccessat "
    "faccessat2 open openat getdents64 readlink readlinkat mmap munmap mremap mprotect madvise brk futex "
    "getpid gettid getuid geteuid getrandom clock_gettime gettimeofday time sendto sendmsg recvmsg poll "
    "ppoll "
    "rt_sigprocmask rt_sigreturn exit exit_group";
constexpr const char* calls_for_writing =
    "mkdir mkdirat rename renameat renameat2 link linkat unlink unlinkat ftruncate fsync";

void restrict_files(const Allowance& allowance) {
    if (cell::usable_landlock_version() == 0) return;
    constexpr std::uint64_t reading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    constexpr std::uint64_t writing = LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_FILE |
                                      LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG;
    const landlock_ruleset_attr handled{.handled_access_fs = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1U) - 1};
    const sys::Fd rules{static_cast<int>(
        sys::check(::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0), "make a ruleset"))};
    const auto allow = [&](const std::string& path, std::uint64_t rights) {
        const sys::Fd folder{::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
        const landlock_path_beneath_attr rule{rights, folder.get()};
        if (folder)
            sys::check(::syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                       "allow {}", path);
    };
    for (const auto& path : allowance.readable) allow(path, reading);
    allow(allowance.writable, reading | writing);
    sys::check(::syscall(SYS_landlock_restrict_self, rules.get(), 0), "restrict the files");
}

/// A sanitizer reserves terabytes at the start, so the limit on memory is added to this.
std::uint64_t data_so_far() {
    return sys::keyed_number(sys::try_read_file("/proc/self/status").value_or(""), "VmData:").value_or(0) *
           1024;
}

}  // namespace

void confine(const Allowance& allowance) {
    namespace seccomp = levels::seccomp;
    seccomp::Filter filter{seccomp::unknown};
    filter.add(seccomp::allow, calls_for_files_and_memory);
    if (!allowance.writable.empty()) filter.add(seccomp::allow, calls_for_writing);
    const auto program = filter.to_bpf();

    cell::set_rlimit(RLIMIT_CPU, allowance.cpu_time.count(), "CPU time");
    cell::set_rlimit(RLIMIT_DATA, data_so_far() + allowance.memory.bytes, "memory");
    cell::set_rlimit(RLIMIT_FSIZE, allowance.file_size.bytes, "file size");
    cell::set_rlimit(RLIMIT_CORE, 1, "core dumps");
    try {
        cell::keep_only_capabilities({CAP_DAC_OVERRIDE});  // Root may be reading another user's repository.
    } catch (const std::system_error&) {
        cell::keep_only_capabilities({});
    }
    cell::refuse_new_privileges();
    restrict_files(allowance);
    cell::load_filter(program);
}

}  // namespace agentbox::git
