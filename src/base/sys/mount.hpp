#pragma once

#include <sys/mount.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/sys/fd.hpp"

namespace agentbox::sys {

void mount_new(const char* type, const std::string& at, unsigned long flags, const std::string& options = {});
void mount_proc(const std::string& at, unsigned long flags = 0);

/// Binds `from`, under which nothing is mounted.
void bind(const std::string& from, const std::string& at);

enum class Submounts : bool { without, with };

/// An unattached copy of the mount at an open file or folder.
Fd copy_tree(int fd, Submounts submounts = Submounts::with);
Fd copy_tree(const std::string& path, Submounts submounts = Submounts::with);
void attach_tree(int tree, const std::string& at);
void attach_tree(int tree, int at);

/// Mounts an overlay whose marks are in the "user." attributes, which a user namespace can write. Returns
/// false, with errno set, if the kernel refuses.
bool try_mount_overlay(const std::string& at, unsigned long flags, const std::string& options);

enum class Devices : bool { refuse, allow };

/// Makes a mount and those under it read-only, nosuid and private. Locked flags are kept.
void seal_tree(int tree, Devices devices = Devices::refuse);

/// Makes an unattached mount nosuid, nodev and private, and noexec if `flags` has MS_NOEXEC.
void restrict_tree(int tree, unsigned long flags = 0);

/// Makes one mount read-only, and leaves those under it alone.
void make_read_only(const std::string& mount_point);

/// Shifts an unattached tree's owners by a user namespace's map. False where that is not supported.
bool try_map_owners(int tree, int user_namespace);

/// The flags of the mount that a path is on. MS_RDONLY and MS_NOEXEC test them.
unsigned long mount_flags(const std::string& path);

/// Makes the mount at `folder` the root, and detaches the old one.
void enter_root(int folder);

/// Makes an empty file or folder on which `tree` can be attached.
void make_mount_point_for(int tree, const std::string& path);

struct MountInfo {
    std::string root;
    std::string point;
    std::string type;
    std::string options;  ///< The superblock's.
    std::string device{};
};

std::vector<MountInfo> parse_mounts(std::string_view mountinfo);
std::vector<MountInfo> current_mounts();

}  // namespace agentbox::sys
