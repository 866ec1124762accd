#include "base/sys/mount.hpp"

#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::sys {
namespace {

// From <linux/mount.h>, which clashes with some versions of <sys/mount.h>.
constexpr unsigned tree_clone = 0x1;
constexpr unsigned recursive = 0x8000;
constexpr unsigned from_descriptor = 0x4;
constexpr unsigned to_descriptor = 0x40;
constexpr std::uint64_t read_only = 0x1;
constexpr std::uint64_t no_setuid = 0x2;
constexpr std::uint64_t no_devices = 0x4;
constexpr std::uint64_t no_programs = 0x8;
constexpr std::uint64_t mapped_owners = 0x100000;

struct Attributes {
    std::uint64_t set = 0;
    std::uint64_t clear = 0;
    std::uint64_t propagation = 0;
    std::uint64_t user_namespace = 0;
};

long set_attributes(int folder, const char* path, unsigned flags, Attributes attributes) {
    return ::syscall(SYS_mount_setattr, folder, path, flags, &attributes, sizeof attributes);
}

/// mountinfo writes space, tab, newline and backslash as three octal digits.
std::string unescape(std::string_view field) {
    std::string text;
    for (std::size_t at = 0; at < field.size(); ++at) {
        if (field[at] == '\\' && at + 3 < field.size()) {
            text += static_cast<char>(std::stoi(std::string{field.substr(at + 1, 3)}, nullptr, 8));
            at += 3;
        } else {
            text += field[at];
        }
    }
    return text;
}

}  // namespace

void mount_new(const char* type, const std::string& at, unsigned long flags, const std::string& options) {
    check(::mount(type, at.c_str(), type, flags, options.c_str()), "mount {} on {}", type, at);
}

void mount_proc(const std::string& at, unsigned long flags) {
    flags |= MS_NOSUID | MS_NODEV | MS_NOEXEC;
    if (::mount("proc", at.c_str(), "proc", flags, nullptr) == 0) return;
    if (errno != EPERM) check(-1, "mount proc on {}", at);
    // A user namespace must keep access times as the /proc in view does.
    const auto seen = mount_flags("/proc");
    flags |= (seen & (MS_NOATIME | MS_NODIRATIME)) |
             ((seen & (ST_NOATIME | ST_RELATIME)) == 0 ? MS_STRICTATIME : 0);
    mount_new("proc", at, flags);
}

void bind(const std::string& from, const std::string& at) {
    check(::mount(from.c_str(), at.c_str(), nullptr, MS_BIND, nullptr), "bind {} on {}", from, at);
}

Fd copy_tree(int fd, Submounts submounts) {
    const unsigned flags =
        tree_clone | O_CLOEXEC | AT_EMPTY_PATH | (submounts == Submounts::with ? recursive : 0);
    return Fd{check(::syscall(SYS_open_tree, fd, "", flags), "copy a mount")};
}

Fd copy_tree(const std::string& path, Submounts submounts) {
    return copy_tree(open_path(path, O_PATH).get(), submounts);
}

void attach_tree(int tree, const std::string& at) {
    check(::syscall(SYS_move_mount, tree, "", AT_FDCWD, at.c_str(), from_descriptor), "mount {}", at);
}

void attach_tree(int tree, int at) {
    check(::syscall(SYS_move_mount, tree, "", at, "", from_descriptor | to_descriptor), "attach a mount");
}

bool try_mount_overlay(const std::string& at, unsigned long flags, const std::string& options) {
    return ::mount("overlay", at.c_str(), "overlay", flags, (options + ",userxattr").c_str()) == 0;
}

void seal_tree(int tree, Devices devices) {
    const auto flags = read_only | no_setuid | (devices == Devices::allow ? 0 : no_devices);
    check(set_attributes(tree, "", AT_EMPTY_PATH | recursive, {.set = flags, .propagation = MS_PRIVATE}),
          "make a tree of mounts read-only");
}

void restrict_tree(int tree, unsigned long flags) {
    const auto attributes = no_setuid | no_devices | ((flags & MS_NOEXEC) != 0 ? no_programs : 0);
    check(set_attributes(tree, "", AT_EMPTY_PATH, {.set = attributes, .propagation = MS_PRIVATE}),
          "restrict a mount");
}

void make_read_only(const std::string& mount_point) {
    check(set_attributes(AT_FDCWD, mount_point.c_str(), 0, {.set = read_only}), "make {} read-only",
          mount_point);
}

bool try_map_owners(int tree, int user_namespace) {
    return set_attributes(
               tree, "", AT_EMPTY_PATH | recursive,
               {.set = mapped_owners, .user_namespace = static_cast<std::uint64_t>(user_namespace)}) == 0;
}

unsigned long mount_flags(const std::string& path) {
    struct statvfs status{};
    check(::statvfs(path.c_str(), &status), "examine {}", path);
    return status.f_flag;
}

void enter_root(int folder) {
    check(::fchdir(folder), "enter the new root");
    check(::syscall(SYS_pivot_root, ".", "."), "pivot into the new root");  // Stacks the old root on top.
    check(::umount2(".", MNT_DETACH), "unmount the old root");
    check(::chdir("/"), "enter the new root");
}

void make_mount_point_for(int tree, const std::string& path) {
    if (S_ISDIR(status_of(tree).st_mode)) {
        make_folders(path);
    } else if (!try_status(path)) {
        make_folders(parent_of(path));
        create_file(path, "");
    }
}

std::vector<MountInfo> parse_mounts(std::string_view mountinfo) {
    std::vector<MountInfo> mounts;
    for (const auto line : split(mountinfo, "\n")) {
        const auto fields = split(line, " ");
        const auto dash = std::ranges::find(fields, "-");
        if (fields.size() < 6 || fields.end() - dash < 3) continue;
        mounts.push_back({unescape(fields[3]), unescape(fields[4]), std::string{dash[1]},
                          std::string{fields.back()}, std::string{fields[2]}});
    }
    return mounts;
}

std::vector<MountInfo> current_mounts() {
    return parse_mounts(read_file("/proc/self/mountinfo"));
}

}  // namespace agentbox::sys
