#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>
#include <system_error>

#include <agentbox/error.hpp>
#include <agentbox/result.hpp>

namespace agentbox::cli {

/// A file that the user named.
class OpenFile {
public:
    OpenFile(const std::string& path, int flags, mode_t mode = 0666)
        : name_{'"' + printable(path) + '"'}, fd_{::open(path.c_str(), flags | O_CLOEXEC, mode)} {
        if (fd_ < 0)
            throw PolicyError{"cannot open " + name_ + ": " + std::generic_category().message(errno)};
    }
    /// Standard input.
    OpenFile() : name_{"the standard input"}, fd_{::dup(STDIN_FILENO)} {}
    OpenFile(const OpenFile&) = delete;
    OpenFile& operator=(const OpenFile&) = delete;
    OpenFile(OpenFile&&) = delete;
    OpenFile& operator=(OpenFile&&) = delete;
    ~OpenFile() { ::close(fd_); }

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] const std::string& name() const { return name_; }

    /// The file's size, if it is a regular file.
    [[nodiscard]] std::optional<std::uint64_t> size() const {
        struct stat status{};
        if (::fstat(fd_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
        return status.st_size;
    }

private:
    std::string name_;
    int fd_;
};

}  // namespace agentbox::cli
