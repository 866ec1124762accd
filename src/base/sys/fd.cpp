#include "base/sys/fd.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/sys/check.hpp"

namespace agentbox::sys {
namespace {

Fd clear_of_standard_streams(Fd fd) {
    return fd.get() > STDERR_FILENO ? std::move(fd) : duplicate(fd.get());
}

void close_between(unsigned first, unsigned last) {
    if (first <= last) check(::syscall(SYS_close_range, first, last, 0), "close inherited descriptors");
}

}  // namespace

void Fd::close() {
    const int saved = errno;
    if (number_ >= 0) ::close(release());
    errno = saved;
}

Pipe make_pipe() {
    std::array<int, 2> ends{};
    check(::pipe2(ends.data(), O_CLOEXEC), "create a pipe");
    return {Fd{ends[0]}, Fd{ends[1]}};
}

std::pair<Fd, Fd> make_socket_pair() {
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "create a socket pair");
    Fd first{ends[0]};
    Fd second{ends[1]};
    return {clear_of_standard_streams(std::move(first)), clear_of_standard_streams(std::move(second))};
}

Fd duplicate(int fd, int at_least) {
    return Fd{check(::fcntl(fd, F_DUPFD_CLOEXEC, at_least), "duplicate a descriptor")};
}

void redirect(int from, int to) {
    check(from == to ? ::fcntl(to, F_SETFD, 0) : ::dup2(from, to), "set up descriptor {}", to);
}

void set_nonblocking(int fd) {
    check(::fcntl(fd, F_SETFL, O_NONBLOCK), "make a descriptor non-blocking");
}

void set_no_delay(int socket) {
    const int on = 1;
    ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void close_all_except(std::vector<int> kept) {
    std::ranges::sort(kept);
    int first = STDERR_FILENO + 1;
    for (const int fd : kept) {
        if (fd < first) continue;
        close_between(first, fd - 1);
        first = fd + 1;
    }
    close_between(first, INT_MAX);  // gVisor reads a larger number as negative.
}

}  // namespace agentbox::sys
