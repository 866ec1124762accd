#include "cell/init/open_files.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "cell/init/census.hpp"

namespace agentbox::cell {
namespace {

/// It opens the end that the program has, so the other end sees no new reader or writer.
std::uint64_t unread_in_pipe(int proc, const std::string& link) {
    const sys::Fd place{::openat(proc, link.c_str(), O_PATH | O_CLOEXEC)};
    const auto access = sys::try_status(link, proc);
    if (!place || !access || !S_ISFIFO(sys::status_of(place.get()).st_mode)) return 0;
    const int end = (access->st_mode & S_IRUSR) != 0 ? O_RDONLY : O_WRONLY;
    const sys::Fd pipe{
        ::openat(proc, sys::format("self/fd/{}", place.get()).c_str(), end | O_NONBLOCK | O_CLOEXEC)};
    int unread = 0;
    if (::ioctl(pipe.get(), FIONREAD, &unread) != 0) return 0;
    // One byte can take a whole page.
    return std::min<std::uint64_t>(unread * ::sysconf(_SC_PAGESIZE),
                                   std::max(::fcntl(pipe.get(), F_GETPIPE_SZ), 0));
}

/// The first thread may have exited, and then shows none.
std::vector<std::string> descriptors_of(int proc, const std::string& process) {
    for (const auto& thread : names_in(proc, process + "/task")) {
        const auto folder = sys::format("{}/task/{}/fd/", process, thread);
        auto links = names_in(proc, folder);
        for (auto& link : links) link.insert(0, folder);
        if (!links.empty()) return links;
    }
    return {};
}

}  // namespace

OpenFiles measure_open_files(int proc, const std::vector<std::string>& processes) {
    OpenFiles files;
    std::set<std::pair<dev_t, ino_t>> seen;
    for (const auto& process : processes) {
        if (process == std::to_string(::getpid())) continue;
        for (const auto& link : descriptors_of(proc, process)) {
            struct stat status{};
            if (::fstatat(proc, link.c_str(), &status, 0) != 0 ||
                !seen.emplace(status.st_dev, status.st_ino).second)
                continue;
            if (S_ISSOCK(status.st_mode)) files.sockets.insert(status.st_ino);
            if (S_ISFIFO(status.st_mode)) files.pipes += unread_in_pipe(proc, link);
            if (!S_ISREG(status.st_mode) || status.st_nlink > 0) continue;
            const bool is_in_memory = sys::try_read_link(proc, link).value_or("").starts_with("/memfd:");
            (is_in_memory ? files.memory_files[status.st_ino] : files.nameless) += status.st_blocks * 512;
        }
    }
    return files;
}

}  // namespace agentbox::cell
