#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include <agentbox/changes.hpp>

#include "base/sys/fd.hpp"

namespace agentbox::overlay {

sys::Fd open_folder(const std::string& folder);

/// A cell can write only where every parent folder belongs to the host's user that the cell's user maps to.
bool is_writable_in_a_cell(int top, const std::string& folder);

enum class Mounts : bool { avoid, enter };

/// What the host has at a path under an open folder, found without following a link.
class HostFile {
public:
    HostFile(int top, const std::string& path, Mounts mounts = Mounts::avoid);

    [[nodiscard]] bool is_folder() const { return status && S_ISDIR(status->st_mode); }
    [[nodiscard]] bool is_file_or_link() const {
        return status && (S_ISREG(status->st_mode) || S_ISLNK(status->st_mode));
    }

    /// The file's inode, size, mode and modification time, none of which a rename changes. Empty if there is
    /// no file.
    [[nodiscard]] std::string stamp() const;

    /// Reads a file or link. A file's bytes are left out if there are more than `most_bytes`.
    [[nodiscard]] Change::Version version(std::uint64_t most_bytes) const;

    /// Whether the file already has these contents and permissions.
    [[nodiscard]] bool is(std::string_view bytes, std::uint32_t mode, bool is_link) const;

    /// If the cell has made this folder more private, returns the permissions that it should have.
    [[nodiscard]] std::optional<mode_t> narrower_folder_mode(std::uint32_t in_cell) const;

    sys::Fd parent;
    std::string name;
    std::optional<struct stat> status;
    bool is_in_a_mount = false;
};

/// The permissions that a host's file gets when the cell's version replaces it. The owner's are as in the
/// cell. Nobody else gains the right to read or write.
mode_t permissions_after(mode_t on_host, std::uint32_t in_cell);

/// The only permission that git's diff can show.
inline bool is_executable(const Change::Version& version) {
    return !version.is_link && (version.mode & S_IXUSR) != 0;
}

}  // namespace agentbox::overlay
