#pragma once

#include <utility>
#include <vector>

namespace agentbox::sys {

/// An owned file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(long number) : number_{static_cast<int>(number)} {}
    Fd(Fd&& other) noexcept : number_{other.release()} {}
    Fd& operator=(Fd&& other) noexcept {
        std::swap(number_, other.number_);
        other.close();
        return *this;
    }
    Fd(const Fd&) = delete;
    Fd& operator=(const Fd&) = delete;
    ~Fd() { close(); }

    [[nodiscard]] int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    int release() { return std::exchange(number_, -1); }
    void close();

private:
    int number_ = -1;
};

struct Pipe {
    Fd read;
    Fd write;
};

Pipe make_pipe();
std::pair<Fd, Fd> make_socket_pair();

/// A close-on-exec copy. The default keeps it clear of standard streams that the host has closed.
Fd duplicate(int fd, int at_least = 3);

/// Makes `to` a copy of `from` that survives exec.
void redirect(int from, int to);

void set_nonblocking(int fd);

/// Has a TCP socket send small writes at once. On any other it does nothing.
void set_no_delay(int socket);

/// Closes every descriptor above 2 but these.
void close_all_except(std::vector<int> kept);

}  // namespace agentbox::sys
