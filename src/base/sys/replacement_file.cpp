#include "base/sys/replacement_file.hpp"

#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/file_transaction.hpp"
#include "base/sys/path.hpp"

namespace agentbox::sys {
namespace {

constexpr int most_links = 40;
constexpr const char* access_list = "system.posix_acl_access";

/// The last link may lead to a file that does not exist yet, which realpath would refuse.
std::string without_final_links(std::string path) {
    for (int links = 0; links < most_links; ++links) {
        const auto target = try_read_link(AT_FDCWD, path);
        if (!target) return path;
        path = target->starts_with('/') ? *target : join(parent_of(path), *target);
    }
    throw_failure(ELOOP, "follow " + path);
}

bool names_a_descriptor(const std::string& path) {
    return path == "/dev/stdout" || path == "/dev/stderr" || is_within(path, "/dev/fd") ||
           is_within(path, "/proc/self/fd");
}

void copy_access_list(int from, int to) {
    const auto size = ::fgetxattr(from, access_list, nullptr, 0);
    if (size <= 0) return;
    std::string list(size, '\0');
    list.resize(check(::fgetxattr(from, access_list, list.data(), list.size()), "read an access list"));
    check(::fsetxattr(to, access_list, list.data(), list.size(), 0), "keep an access list");
}

}  // namespace

void inherit_access(int file, int folder, const std::string& name, mode_t mode) {
    if (const auto old = try_status(name, folder)) {
        const auto own = status_of(file);
        const bool has_group = (own.st_uid == old->st_uid && own.st_gid == old->st_gid) ||
                               ::fchown(file, old->st_uid, old->st_gid) == 0 ||
                               ::fchown(file, own.st_uid, old->st_gid) == 0;
        if (!has_group) mode &= ~static_cast<mode_t>(S_IRWXG) | ((mode & S_IRWXO) << 3U);
        const Fd original{::openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
        if (original) copy_access_list(original.get(), file);
    }
    if ((status_of(file).st_mode & 07777U) != mode) check(::fchmod(file, mode), "keep its permissions");
}

ReplacementFile::ReplacementFile(const std::string& path, mode_t mode, int flags) {
    struct stat old{};
    const bool exists = ::stat(path.c_str(), &old) == 0;
    if ((exists && !S_ISREG(old.st_mode)) || path.ends_with('/') || names_a_descriptor(path)) {
        file_ = open_path(path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | flags, mode);
        return;
    }
    target_ = without_final_links(path);
    const auto folder = parent_of(target_);
    const auto is_writable = [](const std::string& each) { return ::access(each.c_str(), W_OK) == 0; };
    if (!is_writable(folder) || (exists && !is_writable(target_))) {
        // The kernel's own refusal has the right error, and in a cell is reported under the right name.
        open_path(path, O_WRONLY | O_CREAT, mode);
        throw_failure(EACCES, "write in " + folder);
    }
    if (exists) mode = S_IRUSR | S_IWUSR;
    // A file with no name leaves nothing behind if this process is killed. It needs /proc to get one.
    file_ = Fd{::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)};
    if (file_ && try_read_link(AT_FDCWD, path_in_proc())) return;
    temporary_ = join(folder, random_staging_name());
    file_ = open_path(temporary_, O_WRONLY | O_CREAT | O_EXCL, mode);
}

ReplacementFile::~ReplacementFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

std::string ReplacementFile::path_in_proc() const {
    return sys::format("/proc/self/fd/{}", fd());
}

void ReplacementFile::commit() {
    if (target_.empty()) return;
    if (const auto old = try_status(target_)) inherit_access(fd(), AT_FDCWD, target_, old->st_mode & 0777U);
    check(::fsync(fd()), "write {}", target_);
    if (temporary_.empty()) {
        temporary_ = join(parent_of(target_), random_staging_name());
        check(::linkat(AT_FDCWD, path_in_proc().c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW),
              "write {}", target_);
    }
    check(::rename(temporary_.c_str(), target_.c_str()), "replace {}", target_);
    temporary_.clear();
}

}  // namespace agentbox::sys
