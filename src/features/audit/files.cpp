#include "features/audit/files.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::audit {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto lock_timeout = std::chrono::seconds{10};
constexpr auto longest_pause = std::chrono::microseconds{2000};

/// flock cannot time out by itself, and a stopped process could hold the lock for ever.
void lock(int fd, int kind, Clock::time_point deadline) {
    for (auto pause = longest_pause / 64; ::flock(fd, kind | LOCK_NB) != 0;) {
        sys::check(errno == EWOULDBLOCK || errno == EINTR ? 0 : -1, "lock it");
        if (Clock::now() > deadline)
            throw std::system_error{ETIMEDOUT, std::generic_category(), "another process keeps it locked"};
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, longest_pause);
    }
}

}  // namespace

std::string part_name(const std::string& log, std::uint64_t last_seq) {
    return sys::format("{}.{:012}", log, last_seq);
}

std::vector<std::string> rotated_parts(const std::string& log) {
    std::vector<std::string> parts;
    const auto own_name = sys::name_of(log);
    for (const auto& name : sys::list_folder(sys::parent_of(log))) {
        const auto number = sys::leading_number(name.substr(name.rfind('.') + 1));
        if (number && name == part_name(own_name, *number)) parts.push_back(part_name(log, *number));
    }
    return parts;
}

/// The file is opened anew for each use. Otherwise a fork of the host could keep holding the lock after its
/// parent had died.
LockedFile::LockedFile(const std::string& path, Use use) {
    const auto deadline = Clock::now() + lock_timeout;
    const int flags = use == Use::read ? O_RDONLY : O_RDWR | O_APPEND | O_CREAT;
    while (true) {
        // Duplicating moves the descriptor above 2, in case the host has closed a standard stream.
        fd_ = sys::duplicate(sys::open_path(path, flags | O_NONBLOCK | O_NOCTTY, 0600).get());
        const auto opened = sys::status_of(fd());
        if (!S_ISREG(opened.st_mode))
            throw std::system_error{EINVAL, std::generic_category(), "it is not a regular file"};
        lock(fd(), use == Use::read ? LOCK_SH : LOCK_EX, deadline);
        struct stat named{};
        if (::stat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino) return;
        ::flock(fd(), LOCK_UN);  // It was rotated meanwhile.
    }
}

LockedFile::~LockedFile() {
    ::flock(fd(), LOCK_UN);
}

std::uint64_t size_of(int fd) {
    return sys::status_of(fd).st_size;
}

std::string read_at(int fd, std::uint64_t offset, std::size_t size) {
    std::string bytes(size, '\0');
    bytes.resize(sys::check(
        sys::retry([&] { return ::pread(fd, bytes.data(), size, static_cast<off_t>(offset)); }), "read it"));
    return bytes;
}

}  // namespace agentbox::audit
