#include "levels/cgroups/owned_group.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"

namespace agentbox::cgroups {
namespace {

constexpr std::string_view prefix = "agentbox-cells-";
constexpr std::string_view shared_prefix = "agentbox-tenant-";

/// The kernel refuses to remove a group that has a process in it, so this harms nothing that lives.
bool remove_with_children(int folder, const std::string& path) {
    try {
        for (const auto& name : sys::list_folder(folder)) {
            if (name.find('.') == std::string::npos) ::unlinkat(folder, name.c_str(), AT_REMOVEDIR);
        }
    } catch (const std::system_error&) {
        return true;  // Somebody else has just removed it.
    }
    return ::rmdir(path.c_str()) == 0 || errno != EBUSY;
}

/// A shared group may have been removed, and made again, since it was opened.
bool is_at(int folder, const std::string& path) {
    const auto named = sys::try_status(path);
    return named && named->st_ino == sys::status_of(folder).st_ino;
}

sys::Fd try_lock(const std::string& path) {
    sys::Fd folder{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0) folder.close();
    return folder;
}

void remove_abandoned(const std::string& parent) {
    for (const auto& name : sys::list_folder(parent)) {
        if (!name.starts_with(prefix) && !name.starts_with(shared_prefix)) continue;
        const auto path = sys::join(parent, name);
        const auto abandoned = try_lock(path);
        if (!abandoned || !is_at(abandoned.get(), path)) continue;
        if (name.starts_with(shared_prefix)) remove_abandoned(path);
        remove_with_children(abandoned.get(), path);
    }
}

}  // namespace

OwnedGroup::OwnedGroup(const std::string& parent) {
    remove_abandoned(parent);
    // Another process may remove it as abandoned before it is locked.
    for (int attempts = 10; attempts > 0; --attempts) {
        path_ = sys::format("{}/{}{}-{:08x}", parent, prefix, ::getpid(), std::random_device{}());
        sys::check(::mkdir(path_.c_str(), 0755), "make a cgroup in {}", parent);
        folder_ = try_lock(path_);
        if (folder_ && sys::try_status(path_)) return;
    }
    sys::check(-1, "lock a cgroup in {}", parent);
}

OwnedGroup::OwnedGroup(const std::string& parent, const std::string& shared_name)
    : path_{sys::format("{}/{}{}", parent, shared_prefix, shared_name)}, is_shared_{true} {
    remove_abandoned(parent);
    for (int attempts = 100; attempts > 0; --attempts) {
        if (::mkdir(path_.c_str(), 0755) != 0 && errno != EEXIST)
            sys::check(-1, "make a cgroup in {}", parent);
        folder_ = sys::Fd{::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
        if (folder_ && ::flock(fd(), LOCK_SH) == 0 && is_at(fd(), path_)) return;
    }
    sys::check(-1, "lock a cgroup in {}", parent);
}

OwnedGroup::~OwnedGroup() {
    // A failed flock drops the old lock, so if two release it at once, the second succeeds.
    if (is_shared_ && folder_) {
        if (::flock(fd(), LOCK_EX | LOCK_NB) == 0) ::rmdir(path_.c_str());
        return;
    }
    for (int attempts = 1000; folder_ && attempts > 0 && !remove_with_children(fd(), path_); --attempts) {
        std::this_thread::sleep_for(std::chrono::milliseconds{2});  // Its last process is still dying.
    }
}

}  // namespace agentbox::cgroups
