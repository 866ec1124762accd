#include "features/overlay/git_locks.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/file.hpp"
#include "features/overlay/host_file.hpp"

namespace agentbox::overlay {
namespace {

constexpr std::string_view lock_text = "agentbox is applying changes\n";

void retry_while_busy(const std::string& path, const auto& try_lock) {
    using namespace std::chrono_literals;
    for (auto waited = 0ms; !try_lock(); waited += 10ms) {
        if (waited >= 3s)
            throw PolicyError{sys::format("nothing was applied: git is busy, since {} is locked. Try again",
                                          sys::quoted(path))};
        std::this_thread::sleep_for(10ms);
    }
}

}  // namespace

/// Only one apply holds the folder's own lock. So a lock file with our text was left by one that was killed.
GitLocks::GitLocks(int top, std::string git_folder)
    : git_folder_{std::move(git_folder)},
      folder_{sys::try_open_beneath(top, git_folder_, O_RDONLY | O_DIRECTORY, false)} {
    if (!folder_) return;
    retry_while_busy(git_folder_,
                     [&] { return ::flock(folder_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; });
}

GitLocks::~GitLocks() {
    for (const auto& path : held_) {
        const HostFile file{folder_.get(), path};
        ::unlinkat(file.parent.get(), file.name.c_str(), 0);
    }
    if (folder_) ::flock(folder_.get(), LOCK_UN);  // A fork of the host may share the descriptor.
}

void GitLocks::lock(const std::string& name) {
    const auto path = name + ".lock";
    retry_while_busy(git_folder_ + '/' + path, [&] {
        const HostFile old{folder_.get(), path};
        if (!old.parent) return true;
        if (old.status && old.version(lock_text.size()).data != lock_text) return false;
        if (old.status) ::unlinkat(old.parent.get(), old.name.c_str(), 0);
        const sys::Fd file{
            ::openat(old.parent.get(), old.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
        if (!file && errno == EEXIST) return false;
        sys::check(file.get(), "lock {}/{}", git_folder_, name);
        held_.push_back(path);
        sys::write_all(file.get(), lock_text);
        return true;
    });
}

}  // namespace agentbox::overlay
