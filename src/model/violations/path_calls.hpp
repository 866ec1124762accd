#pragma once

#include <array>
#include <string_view>

#include "model/violations/judge.hpp"

namespace agentbox::violations {

/// The positions of a path and its folder among a system call's arguments. A call with two paths has two
/// rows.
struct PathCall {
    static constexpr int none = -1;
    enum class Flags : std::uint8_t {
        follow,     ///< The call has no flags, and follows a final link.
        no_follow,  ///< The call has no flags, and does not follow a final link.
        at,         ///< AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
        open,       ///< The flags of open(), which also give the access.
        open_how,   ///< The same, in a struct open_how.
    };

    std::string_view name;
    Access access;
    int folder;
    int path;
    Flags flags;
    int flags_at = none;
};

inline constexpr auto path_calls = [] {
    using enum Access;
    using enum PathCall::Flags;
    constexpr int none = PathCall::none;
    return std::to_array<PathCall>({
        {"openat", write, 0, 1, open, 2},
        {"open", write, none, 0, open, 1},
        {"openat2", write, 0, 1, open_how, 2},
        {"creat", write, none, 0, follow},
        {"truncate", write, none, 0, follow},
        {"mkdir", create, none, 0, no_follow},
        {"mkdirat", create, 0, 1, no_follow},
        {"mknod", create, none, 0, no_follow},
        {"mknodat", create, 0, 1, no_follow},
        {"link", create, none, 1, no_follow},
        {"linkat", create, 2, 3, no_follow},
        {"symlink", create, none, 1, no_follow},
        {"symlinkat", create, 1, 2, no_follow},
        {"unlink", change, none, 0, no_follow},
        {"unlinkat", change, 0, 1, no_follow},
        {"rmdir", change, none, 0, no_follow},
        {"rename", change, none, 0, no_follow},
        {"rename", change, none, 1, no_follow},
        {"renameat", change, 0, 1, no_follow},
        {"renameat", change, 2, 3, no_follow},
        {"renameat2", change, 0, 1, no_follow},
        {"renameat2", change, 2, 3, no_follow},
        {"chmod", change, none, 0, follow},
        {"fchmod", change, 0, none, follow},
        {"fchmodat", change, 0, 1, follow},
        {"chown", change, none, 0, follow},
        {"lchown", change, none, 0, no_follow},
        {"fchown", change, 0, none, follow},
        {"fchownat", change, 0, 1, at, 4},
        {"utime", change, none, 0, follow},
        {"utimes", change, none, 0, follow},
        {"futimesat", change, 0, 1, follow},
        {"utimensat", change, 0, 1, at, 3},
        {"setxattr", change, none, 0, follow},
        {"lsetxattr", change, none, 0, no_follow},
        {"fsetxattr", change, 0, none, follow},
        {"removexattr", change, none, 0, follow},
        {"lremovexattr", change, none, 0, no_follow},
        {"fremovexattr", change, 0, none, follow},
        {"stat", read, none, 0, follow},
        {"lstat", read, none, 0, no_follow},
        {"newfstatat", read, 0, 1, at, 3},
        {"statx", read, 0, 1, at, 2},
        {"chdir", read, none, 0, follow},
        {"access", read, none, 0, follow},
        {"faccessat", read, 0, 1, follow},
        {"faccessat2", read, 0, 1, at, 3},
    });
}();

}  // namespace agentbox::violations
