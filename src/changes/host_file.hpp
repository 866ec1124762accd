#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include <agentbox/changes.hpp>

#include "sys/fd.hpp"

namespace agentbox::changes {

sys::Fd open_folder(const std::string& folder);

/// What the host has at a path under an open folder, found without following a link or entering a mount.
class HostFile {
public:
    HostFile(int top, const std::string& path);

    [[nodiscard]] bool is_folder() const { return status && S_ISDIR(status->st_mode); }
    [[nodiscard]] bool is_file_or_link() const {
        return status && (S_ISREG(status->st_mode) || S_ISLNK(status->st_mode));
    }

    /// It differs once the file has changed, and is empty if there is no file.
    [[nodiscard]] std::string stamp() const;

    /// For a file or link. Its bytes are read only if there are at most so many.
    [[nodiscard]] Change::Version version(std::uint64_t most_bytes) const;
    [[nodiscard]] bool is(const Change::Version& version) const;

    sys::Fd parent;
    std::string name;
    std::optional<struct stat> status;
    bool is_in_a_mount = false;
};

/// As in git, the only permission that counts as a change.
inline bool is_executable(const Change::Version& version) {
    return !version.is_link && (version.mode & S_IXUSR) != 0;
}

}  // namespace agentbox::changes
