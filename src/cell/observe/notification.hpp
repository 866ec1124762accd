#pragma once

#include <linux/seccomp.h>

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>

#include "base/sys/fd.hpp"

namespace agentbox::cell {

/// A seccomp notification: a system call of the program's that is waiting for init's answer. All that is read
/// from the caller is hostile, and may have changed by the time the kernel reads it. Failures throw
/// std::system_error.
class Notification {
public:
    /// Returns nothing if the caller was interrupted, or no process is left. In the second case it closes the
    /// listener, which would otherwise poll as ready for ever. `events` is what poll has just said of it.
    static std::optional<Notification> receive(sys::Fd& listener, int events);

    [[nodiscard]] const seccomp_data& call() const { return request_.data; }
    [[nodiscard]] pid_t thread() const { return static_cast<pid_t>(request_.pid); }
    [[nodiscard]] std::uint64_t argument(int index) const { return request_.data.args[index]; }

    [[nodiscard]] std::array<std::uint64_t, 6> arguments() const {
        return std::bit_cast<std::array<std::uint64_t, 6>>(request_.data.args);
    }

    /// The kernel reads only the low half of an int.
    [[nodiscard]] int int_argument(int index) const { return static_cast<int>(argument(index)); }

    [[nodiscard]] std::string read(std::uint64_t address, std::size_t size) const;
    [[nodiscard]] std::string read_path(std::uint64_t address) const;

    template <class Value>
    [[nodiscard]] Value read(std::uint64_t address) const {
        Value value{};
        read(address, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
        return value;
    }

    /// Throws unless the caller is still waiting. That proves that what was read came from it, and not from a
    /// later process with its pid.
    void check_valid() const;

    void proceed() const;

    /// With 0, the call succeeds without having been made.
    void fail(int error) const;

    /// Gives the caller a descriptor as the call's result.
    void answer_with(const sys::Fd& descriptor, bool close_on_exec) const;
    void replace_descriptor(int number, const sys::Fd& descriptor) const;

private:
    explicit Notification(int listener) : listener_{listener} {}

    int listener_;
    seccomp_notif request_{};
};

/// Speeds up notifications by keeping each call and its answer on one core, where the kernel can (Linux 6.6).
void enable_sync_wakeup(int listener);

}  // namespace agentbox::cell
