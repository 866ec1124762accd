#include "base/sys/file.hpp"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include <climits>
#include "base/sys/check.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::sys {
namespace {

/// Stands in for openat2 under gVisor, which lacks it. There each mount has a device number of its own.
Fd walk_beneath(int folder, const std::string& path, int flags, bool cross_mounts) {
    const auto refused = [](int error) {
        errno = error;
        return Fd{};
    };
    const auto parts = split(path, "/");
    if (parts.empty()) return refused(ENOENT);
    if (path.starts_with('/') || std::ranges::count(parts, "..") > 0) return refused(EXDEV);
    Fd reached;
    for (const auto& part : parts) {
        const int wanted = &part == &parts.back() ? flags : O_PATH | O_DIRECTORY;
        reached = Fd{::openat(reached ? reached.get() : folder, std::string{part}.c_str(),
                              wanted | O_NOFOLLOW | O_CLOEXEC, 0)};
        if (!reached) return {};
        const auto status = status_of(reached.get());
        if (S_ISLNK(status.st_mode) && (wanted & O_NOFOLLOW) == 0) return refused(ELOOP);
        if (!cross_mounts && status.st_dev != status_of(folder).st_dev) return refused(EXDEV);
    }
    return reached;
}

}  // namespace

Fd open_at(int folder, const std::string& path, int flags, mode_t mode) {
    return Fd{check(retry([&] { return ::openat(folder, path.c_str(), flags | O_CLOEXEC, mode); }), "open {}",
                    path)};
}

Fd try_open_beneath(int folder, const std::string& path, int flags, bool cross_mounts) {
    open_how how{};
    how.flags = static_cast<unsigned>(flags | O_CLOEXEC);
    how.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | (cross_mounts ? 0 : RESOLVE_NO_XDEV);
    Fd opened{retry([&] { return ::syscall(SYS_openat2, folder, path.c_str(), &how, sizeof how); })};
    return !opened && errno == ENOSYS ? walk_beneath(folder, path, flags, cross_mounts) : std::move(opened);
}

Fd try_open_in_root(int root, const std::string& path, int flags) {
    open_how how{};
    how.flags = static_cast<unsigned>(flags | O_CLOEXEC);
    how.resolve = RESOLVE_IN_ROOT;
    while (true) {
        Fd found{::syscall(SYS_openat2, root, path.c_str(), &how, sizeof how)};
        // EAGAIN means that the host mounted or renamed something meanwhile.
        if (found || errno != EAGAIN) return found;
    }
}

std::optional<std::string> try_resolve_in_root(const std::string& root, const std::string& path) {
    const Fd found = try_open_in_root(open_path(root, O_PATH | O_DIRECTORY).get(), path, O_PATH);
    return found ? try_read_link(AT_FDCWD, sys::format("/proc/self/fd/{}", found.get())) : std::nullopt;
}

std::string read_all(int fd, std::size_t most) {
    std::string bytes;
    std::array<char, 4096> buffer;  // NOLINT(*-member-init)
    while (bytes.size() <= most) {
        const auto count = check(retry([&] { return ::read(fd, buffer.data(), buffer.size()); }), "read");
        if (count == 0) break;
        bytes.append(buffer.data(), count);
    }
    return bytes;
}

std::string read_file(const std::string& path) {
    return read_all(open_path(path, O_RDONLY).get());
}

std::optional<std::string> try_read_file(const std::string& path, int folder) {
    const Fd file{retry([&] { return ::openat(folder, path.c_str(), O_RDONLY | O_CLOEXEC); })};
    if (!file) return std::nullopt;
    try {
        return read_all(file.get());
    } catch (const std::system_error&) {
        return std::nullopt;
    }
}

void write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        bytes.remove_prefix(check(retry([&] { return ::write(fd, bytes.data(), bytes.size()); }), "write"));
    }
}

bool try_write_setting(int folder, const std::string& path, std::string_view value) {
    const Fd file{::openat(folder, path.c_str(), O_WRONLY | O_CLOEXEC)};
    return file && retry([&] { return ::write(file.get(), value.data(), value.size()); }) >= 0;
}

void write_setting(int folder, const std::string& path, std::string_view value) {
    check(try_write_setting(folder, path, value) ? 0 : -1, "set {} to \"{}\"", path, value);
}

void create_file(const std::string& path, std::string_view bytes, mode_t mode) {
    write_all(open_path(path, O_WRONLY | O_CREAT | O_EXCL, mode).get(), bytes);
}

void make_folders(const std::string& path) {
    if (::mkdir(path.c_str(), 0755) == 0 || errno == EEXIST) return;
    if (errno == ENOENT) {
        make_folders(parent_of(path));
        // After "a/." or "a/..", making the parent has made this too.
        if (::mkdir(path.c_str(), 0755) == 0 || errno == EEXIST) return;
    }
    check(-1, "make the folder {}", path);
}

Fd make_folders_beneath(int root, const std::string& path, mode_t mode) {
    if (Fd whole = try_open_beneath(root, path, O_PATH | O_DIRECTORY)) return whole;
    Fd folder = duplicate(root);
    for (const auto piece : split(path, "/")) {
        const std::string part{piece};
        if (!try_status(part, folder.get()) && ::mkdirat(folder.get(), part.c_str(), mode) != 0 &&
            errno != EEXIST)
            check(-1, "make the folder {}", path);
        folder = Fd{check(try_open_beneath(folder.get(), part, O_PATH | O_DIRECTORY).release(),
                          "open the folder {}", path)};
    }
    return folder;
}

std::optional<std::string> try_read_link(int folder, const std::string& path) {
    std::array<char, PATH_MAX> target;  // NOLINT(*-member-init)
    const auto size = ::readlinkat(folder, path.c_str(), target.data(), target.size());
    if (size < 0) return std::nullopt;
    return std::string(target.data(), size);
}

struct stat status_of(int fd) {
    struct stat status{};
    check(::fstat(fd, &status), "examine an open file");
    return status;
}

std::optional<struct stat> try_status(const std::string& path, int folder) {
    struct stat status{};
    if (::fstatat(folder, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
    return status;
}

std::vector<std::string> list_folder(int folder) {
    check(::lseek(folder, 0, SEEK_SET), "list a folder");
    std::vector<std::string> names;
    alignas(dirent64) std::array<char, 8192> buffer;  // NOLINT(*-member-init)
    const auto read_entries = [&] {
        const auto size = ::getdents64(folder, buffer.data(), buffer.size());
        // A folder that has been removed since it was opened is empty, as it is for readdir.
        return size < 0 && errno == ENOENT ? 0 : check(size, "list a folder");
    };
    while (const auto size = read_entries()) {
        for (ssize_t offset = 0; offset < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + offset);
            const std::string_view name{static_cast<const char*>(entry->d_name)};
            if (name != "." && name != "..") names.emplace_back(name);
            offset += entry->d_reclen;
        }
    }
    std::ranges::sort(names);
    return names;
}

std::vector<std::string> list_folder(const std::string& path) {
    return list_folder(open_path(path, O_RDONLY | O_DIRECTORY).get());
}

}  // namespace agentbox::sys
