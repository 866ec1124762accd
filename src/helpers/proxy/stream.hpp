#pragma once

#include <openssl/ssl.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/sys/poll_set.hpp"
#include "base/sys/wakeup.hpp"

namespace agentbox::egress {

using Tls = std::unique_ptr<SSL, void (*)(SSL*)>;

/// Lets another thread end every wait of one connection.
class Halt {
public:
    void raise() {
        is_raised_ = true;
        bell_.notify();
    }

    /// Throws Abandoned.
    void check() const;

    /// Polls these and itself. False if the time ran out.
    bool wait(std::span<pollfd> sockets, std::optional<sys::Clock::time_point> deadline = {}) const;

private:
    std::atomic<bool> is_raised_ = false;
    sys::Wakeup bell_;
};

/// A socket, with or without TLS. The program's throws Abandoned when it breaks, and a server's Failed.
class Stream {
public:
    /// `program` is given for a server's stream: once that has hung up, no reply is waited for.
    Stream(sys::Fd socket, const Halt& halt, const Stream* program = nullptr);

    [[nodiscard]] int fd() const { return socket_.get(); }
    [[nodiscard]] bool is_secure() const { return tls_ != nullptr; }

    /// False if the handshake failed.
    bool secure(Tls tls);
    [[nodiscard]] SSL* tls() const { return tls_.get(); }

    // Nothing if it would block, and `awaited` then has the events to poll for. 0 from a read is the end.
    std::optional<std::size_t> try_read(std::span<char> buffer, short& awaited);
    std::optional<std::size_t> try_write(std::string_view bytes, short& awaited);

    std::size_t read(std::span<char> buffer);
    void write(std::string_view bytes);

    /// The first byte, left unread. Nothing at the end.
    std::optional<char> peek();

    /// Says that nothing more will be written.
    void finish();

    /// Ends the connection with an error, so that the peer does not take what it has had for the whole.
    void cut() const;

    void wait(short events, bool is_for_reply = false) const;

    /// For every wait from now on.
    std::optional<sys::Clock::time_point> deadline;

private:
    /// The events to poll for. Throws Abandoned if it has hung up already.
    [[nodiscard]] short signs_of_hanging_up() const;
    [[noreturn]] void fail(const std::string& why) const;
    std::optional<std::size_t> outcome_of(long result, short usual, short& awaited) const;

    sys::Fd socket_;
    const Halt& halt_;
    const Stream* program_;
    Tls tls_{nullptr, ::SSL_free};
};

}  // namespace agentbox::egress
