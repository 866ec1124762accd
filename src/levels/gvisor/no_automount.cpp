// Preloaded under gVisor, whose older versions refuse AT_NO_AUTOMOUNT. ls and stat give that flag, and it
// means nothing there. This links no library, so that it loads with any image's.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

[[gnu::visibility("default")]] int statx(int folder, const char* path, int flags, unsigned mask,
                                         struct statx* status) noexcept {
    return static_cast<int>(::syscall(SYS_statx, folder, path, flags & ~AT_NO_AUTOMOUNT, mask, status));
}

[[gnu::visibility("default")]] int fstatat(int folder, const char* path, struct stat* status,
                                           int flags) noexcept {
    return static_cast<int>(::syscall(SYS_newfstatat, folder, path, status, flags & ~AT_NO_AUTOMOUNT));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
