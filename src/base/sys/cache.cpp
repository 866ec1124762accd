#include "base/sys/cache.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <memory>
#include <thread>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/process.hpp"
#include "base/sys/tree.hpp"

namespace agentbox::sys {

namespace fs = std::filesystem;

fs::path cache_folder() {
    fs::path folder = host_variable("AGENTBOX_CACHE");
    if (folder.empty()) {
        const fs::path all = host_variable("XDG_CACHE_HOME");
        folder = (all.is_absolute() ? all : fs::path{host_variable("HOME")} / ".cache") / "agentbox";
    }
    if (!folder.is_absolute())
        throw HostError{"there is no cache folder.\n  Set $AGENTBOX_CACHE to a whole path."};
    std::error_code unreadable;
    const auto real = fs::weakly_canonical(folder, unreadable);
    const auto status = try_status(real);
    // Whoever can write there chooses the kernel, the image and the code that cells run.
    if (status && ((status->st_uid != ::geteuid() && status->st_uid != 0) ||
                   (status->st_mode & (status->st_gid == ::getegid() ? S_IWOTH : S_IWOTH | S_IWGRP)) != 0))
        throw HostError{sys::format("others can write to {}.\n  Set $AGENTBOX_CACHE to a folder of your own.",
                                    real.native())};
    return unreadable ? folder : real;
}

void make_cache_folder(const fs::path& folder, unsigned mode) {
    const auto top = cache_folder();
    try {
        make_folders(top.parent_path());
        if (::mkdir(top.c_str(), 0700) != 0 && errno != EEXIST) check(-1, "make the cache");
    } catch (const std::system_error& error) {
        throw_failure(
            error.code().value(),
            sys::format("make the cache {}, which $AGENTBOX_CACHE can put elsewhere", top.native()));
    }
    make_folders(folder.parent_path());
    if (::mkdir(folder.c_str(), mode) != 0 && errno != EEXIST)
        check(-1, "make the folder {}", folder.native());
}

bool fill_once(const fs::path& folder, const std::function<void(const fs::path&)>& fill,
               const fs::path& work_folder, const std::stop_token& stop) {
    if (try_status(folder)) return false;
    make_cache_folder(folder.parent_path());
    const std::string stem = work_folder.empty() ? folder : work_folder / folder.filename();
    if (!work_folder.empty()) make_cache_folder(work_folder, 0700);
    const Fd lock = open_path(stem + ".lock", O_RDONLY | O_CREAT, 0600);
    while (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK) check(-1, "lock {}", folder.native());
        if (stop.stop_requested()) throw HostError{"the wait for " + folder.native() + " was cancelled"};
        std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
    const std::string partial = stem + ".partial";
    const auto clear_up = [&](const Fd* held) {
        try_remove_tree(partial);
        ::flock(held->get(), LOCK_UN);  // Unlike close, it works while a fork holds a copy.
    };
    const std::unique_ptr<const Fd, decltype(clear_up)> at_the_end{&lock, clear_up};
    if (try_status(folder)) return false;
    try_remove_tree(partial);  // Left by a process that was killed.
    make_folders(partial);
    fill(partial);
    check(::syncfs(lock.get()), "write {}", partial);
    check(::rename(partial.c_str(), folder.c_str()), "put {} in place", folder.native());
    return true;
}

}  // namespace agentbox::sys
