// Preloaded into the programs of a process-level cell. /dev/shm is the host's there, and closed, so named
// semaphores and shared memory go in the cell's private folder. It confines nothing: it lets honest programs
// work.

#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

struct Path {
    Path(const char* kind, const char* name) {
        const char* folder = std::getenv("AGENTBOX_SHM");  // NOLINT(concurrency-mt-unsafe)
        while (*name == '/') ++name;
        const int length =
            std::snprintf(text, sizeof text, "%s/%s%s", folder == nullptr ? "/dev/shm" : folder, kind, name);
        if (length >= PATH_MAX || std::strchr(name, '/') != nullptr) text[0] = '\0';  // No such file.
    }

    char text[PATH_MAX]{};
};

/// It takes its name only once it has its value, so nobody opens a semaphore that is half made.
bool create_semaphore(const Path& path, unsigned value) {
    Path draft{"draft.", "XXXXXX"};
    const int file = ::mkostemp(draft.text, O_CLOEXEC);
    if (file < 0) return false;
    sem_t semaphore{};
    const bool made = ::sem_init(&semaphore, 1, value) == 0 &&
                      ::write(file, &semaphore, sizeof semaphore) == sizeof semaphore &&
                      ::link(draft.text, path.text) == 0;
    const int error = errno;
    ::unlink(draft.text);
    ::close(file);
    errno = error;
    return made;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp)
#pragma GCC visibility push(default)
extern "C" {

int shm_open(const char* name, int flags, mode_t mode) {
    return ::open(Path{"", name}.text, flags | O_CLOEXEC | O_NOFOLLOW, mode);
}

int shm_unlink(const char* name) {
    return ::unlink(Path{"", name}.text);
}

sem_t* sem_open(const char* name, int flags, ...) noexcept {
    const Path path{"sem.", name};
    if ((flags & O_CREAT) != 0) {
        va_list arguments;
        va_start(arguments, flags);
        va_arg(arguments, mode_t);  // Only the cell's one user can reach it.
        const auto value = va_arg(arguments, unsigned);
        va_end(arguments);
        if (!create_semaphore(path, value) && (errno != EEXIST || (flags & O_EXCL) != 0)) return SEM_FAILED;
    }
    const int file = ::open(path.text, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (file < 0) return SEM_FAILED;
    void* mapped = ::mmap(nullptr, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    ::close(file);
    return mapped == MAP_FAILED ? SEM_FAILED : static_cast<sem_t*>(mapped);
}

int sem_close(sem_t* semaphore) noexcept {
    return ::munmap(semaphore, sizeof(sem_t));
}

int sem_unlink(const char* name) noexcept {
    return ::unlink(Path{"sem.", name}.text);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name, cert-dcl50-cpp)
