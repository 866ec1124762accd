#include "cell/observe/notification.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <climits>

#include <agentbox/error.hpp>

#include "base/sys/check.hpp"

namespace agentbox::cell {
namespace {

constexpr std::size_t path_piece = 256;  // It divides any page, so a piece is mapped whole or not at all.

void add_descriptor(int listener, seccomp_notif_addfd request) {
    sys::check(::ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &request), "hand over a descriptor");
}

/// ENOENT means that the caller has gone. After any other failure it would wait for ever.
void send_answer(int listener, seccomp_notif_resp answer) {
    if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) != 0 && errno != ENOENT)
        throw HostError{"cannot answer a system call of the program's: " + sys::error_text(errno)};
}

}  // namespace

std::optional<Notification> Notification::receive(sys::Fd& listener, int events) {
    // The listener also wakes when its last process exits, and receiving would then block.
    if ((events & POLLHUP) != 0) listener.close();
    if (!listener || (events & POLLIN) == 0) return std::nullopt;
    Notification notification{listener.get()};
    if (::ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &notification.request_) != 0) return std::nullopt;
    return notification;
}

std::string Notification::read(std::uint64_t address, std::size_t size) const {
    std::string bytes(size, '\0');
    const iovec ours{bytes.data(), size};
    const iovec theirs{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
    const auto count = sys::check(::process_vm_readv(thread(), &ours, 1, &theirs, 1, 0), "read the caller");
    if (static_cast<std::size_t>(count) < size) throw std::system_error{EFAULT, std::generic_category()};
    return bytes;
}

std::string Notification::read_path(std::uint64_t address) const {
    for (std::string path; path.size() < PATH_MAX;) {
        const auto next = address + path.size();
        const auto piece = read(next, path_piece - (next % path_piece));
        const auto end = piece.find('\0');
        path.append(piece, 0, end);
        if (end != std::string::npos) return path;
    }
    throw std::system_error{ENAMETOOLONG, std::generic_category()};
}

void Notification::check_valid() const {
    sys::check(::ioctl(listener_, SECCOMP_IOCTL_NOTIF_ID_VALID, &request_.id), "find the caller");
}

void Notification::proceed() const {
    send_answer(listener_, {.id = request_.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

void Notification::fail(int error) const {
    send_answer(listener_, {.id = request_.id, .error = -error});
}

void Notification::answer_with(const sys::Fd& descriptor, bool close_on_exec) const {
    add_descriptor(listener_, {.id = request_.id,
                               .flags = SECCOMP_ADDFD_FLAG_SEND,
                               .srcfd = static_cast<unsigned>(descriptor.get()),
                               .newfd_flags = close_on_exec ? O_CLOEXEC : 0U});
}

void Notification::replace_descriptor(int number, const sys::Fd& descriptor) const {
    add_descriptor(listener_, {.id = request_.id,
                               .flags = SECCOMP_ADDFD_FLAG_SETFD,
                               .srcfd = static_cast<unsigned>(descriptor.get()),
                               .newfd = static_cast<unsigned>(number),
                               .newfd_flags = O_CLOEXEC});
}

void enable_sync_wakeup(int listener) {
    constexpr auto set_flags = SECCOMP_IOW(4, std::uint64_t);  // SECCOMP_IOCTL_NOTIF_SET_FLAGS
    constexpr unsigned long sync_wake_up = 1;                  // SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP
    ::ioctl(listener, set_flags, sync_wake_up);
}

}  // namespace agentbox::cell
