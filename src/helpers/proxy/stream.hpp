#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include <openssl/ssl.h>

#include "base/sys/poll_set.hpp"
#include "model/egress/rule_set.hpp"

namespace agentbox::egress {

/// The policy forbids the request. This is a violation.
class Refused : public std::runtime_error {
public:
    /// `detail` goes before the destination in the violation's target.
    explicit Refused(const Refusal& refusal, std::string detail = {})
        : std::runtime_error{refusal.reason}, rule{refusal.rule}, detail{std::move(detail)} {}

    protocol::Rule rule;
    std::string detail;
};

inline void throw_if(const std::optional<Refusal>& refusal) {
    if (refusal) throw Refused{*refusal};
}

/// The server could not be reached, or did not answer properly.
class Failed : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// The program has hung up or been cut off, so there is nobody to answer.
class Abandoned : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

using Tls = std::unique_ptr<SSL, void (*)(SSL*)>;

/// Lets another thread end every wait of one connection.
class Cancellation {
public:
    void cancel() {
        is_cancelled_ = true;
        wakeup_.notify();
    }

    /// Throws Abandoned if it has been cancelled.
    void check() const;

    /// Polls the sockets. Returns false if the time ran out, and throws Abandoned if cancelled.
    bool wait(std::span<pollfd> sockets, std::optional<sys::Clock::time_point> deadline = {}) const;

private:
    std::atomic<bool> is_cancelled_ = false;
    sys::Wakeup wakeup_;
};

/// A socket, with or without TLS. When it breaks, a stream to the program throws Abandoned, and one to a
/// server throws Failed.
class Stream {
public:
    /// For a stream to a server, give the `program`'s stream too: once the program has hung up, no reply is
    /// waited for.
    Stream(sys::Fd socket, const Cancellation& cancellation, const Stream* program = nullptr);

    [[nodiscard]] int fd() const { return socket_.get(); }
    [[nodiscard]] bool is_secure() const { return tls_ != nullptr; }

    /// Starts TLS. Returns false if the handshake failed.
    bool secure(Tls tls);
    [[nodiscard]] SSL* tls() const { return tls_.get(); }

    // These return nothing if they would block, and then add the events to poll for to `awaited`. A read
    // returns 0 at the end.
    std::optional<std::size_t> try_read(std::span<char> buffer, short& awaited);
    std::optional<std::size_t> try_write(std::string_view bytes, short& awaited);

    std::size_t read(std::span<char> buffer);
    void write(std::string_view bytes);

    /// The first byte, left unread. Nothing at the end.
    std::optional<char> peek();

    /// Says that nothing more will be written.
    void finish();

    /// Resets the connection, so that the peer does not mistake partial data for the whole.
    void cut() const;

    void wait(short events, bool is_for_reply = false) const;

    /// Applies to every later wait.
    std::optional<sys::Clock::time_point> deadline;

private:
    /// The poll events that would show that the peer has hung up. Throws Abandoned if it already has.
    [[nodiscard]] short signs_of_hanging_up() const;
    [[noreturn]] void fail(const std::string& why) const;
    std::optional<std::size_t> outcome_of(long result, short usual, short& awaited) const;
    std::optional<std::size_t> try_write_record(std::string_view bytes, short& awaited);

    sys::Fd socket_;
    const Cancellation& cancellation_;
    const Stream* program_;
    Tls tls_{nullptr, ::SSL_free};
};

struct Flow {
    Stream& from;
    Stream& to;
    std::function<std::string(std::string_view)> filter;  ///< It may throw.
    std::string unsent{};
    bool has_ended = false;
};

/// Passes bytes both ways until both directions have ended. Neither direction waits for the other.
void relay_both_ways(Flow up, Flow down, const Cancellation& cancellation);

}  // namespace agentbox::egress
