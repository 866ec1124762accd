#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <algorithm>
#include <cstdint>
#include "base/sys/fd.hpp"

namespace agentbox::sys {

Fd open_at(int folder, const std::string& path, int flags, mode_t mode = 0);

inline Fd open_path(const std::string& path, int flags, mode_t mode = 0) {
    return open_at(AT_FDCWD, path, flags, mode);
}

/// Opens without following any link or leaving `folder`. On failure the Fd is empty and errno is set.
Fd try_open_beneath(int folder, const std::string& path, int flags, bool cross_mounts = true);

/// Opens what `path` would name if the open folder `root` were the root. Fails like try_open_beneath.
Fd try_open_in_root(int root, const std::string& path, int flags);

/// The real path, `root` included, of the same.
std::optional<std::string> try_resolve_in_root(const std::string& root, const std::string& path);

/// Reads to the end, or until more than `most` bytes have come.
std::string read_all(int fd, std::size_t most = std::string::npos);
std::string read_file(const std::string& path);
std::optional<std::string> try_read_file(const std::string& path, int folder = AT_FDCWD);

void write_all(int fd, std::string_view bytes);

/// Writes to a file that the kernel provides, in one call. On failure errno is set.
bool try_write_setting(int folder, const std::string& path, std::string_view value);
void write_setting(int folder, const std::string& path, std::string_view value);

/// Makes a file that does not exist yet.
void create_file(const std::string& path, std::string_view bytes, mode_t mode = 0644);

/// As mkdir -p.
void make_folders(const std::string& path);

/// As mkdir -p under an open folder, following no link. Returns the last folder, open with O_PATH.
Fd make_folders_beneath(int root, const std::string& path, mode_t mode = 0777);

/// Returns the link's target. On failure errno is set.
std::optional<std::string> try_read_link(int folder, const std::string& path);

struct stat status_of(int fd);

inline std::int64_t nanoseconds_of(const timespec& time) {
    constexpr std::int64_t latest = 9'000'000'000;  // A file's time may be any number.
    return (std::clamp<std::int64_t>(time.tv_sec, -latest, latest) * 1'000'000'000) + time.tv_nsec;
}

/// Does not follow a final link.
std::optional<struct stat> try_status(const std::string& path, int folder = AT_FDCWD);

/// The names in a folder, sorted. `folder` must be open for reading.
std::vector<std::string> list_folder(int folder);
std::vector<std::string> list_folder(const std::string& path);

}  // namespace agentbox::sys
