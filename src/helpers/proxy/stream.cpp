#include "helpers/proxy/stream.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/sys/immovable.hpp"

namespace agentbox::egress {
namespace {

// This bounds what is sent between two checks for cancellation.
constexpr std::size_t most_corked = std::size_t{128} * 1024;

/// While it lives, TCP sends only full packets. OpenSSL writes each record alone, and each would otherwise
/// cost a packet and wake the peer.
class Cork {
public:
    explicit Cork(int socket) : socket_{socket} { set(1); }
    ~Cork() { set(0); }
    AGENTBOX_IMMOVABLE(Cork);

private:
    void set(int value) const { ::setsockopt(socket_, IPPROTO_TCP, TCP_CORK, &value, sizeof value); }

    int socket_;
};

}  // namespace

void Cancellation::check() const {
    if (is_cancelled_) throw Abandoned{"it was cut off"};
}

bool Cancellation::wait(std::span<pollfd> sockets, std::optional<sys::Clock::time_point> deadline) const {
    std::vector<pollfd> all{sockets.begin(), sockets.end()};
    all.push_back({wakeup_.fd(), POLLIN, 0});
    const int ready = sys::retry([&] {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline.value_or(sys::Clock::now()) -
                                                                       sys::Clock::now());
        return ::poll(all.data(), all.size(),
                      deadline ? static_cast<int>(std::max<long>(left.count(), 0)) : -1);
    });
    check();
    std::copy_n(all.begin(), sockets.size(), sockets.begin());
    return sys::check(ready, "wait for a socket") > 0;
}

Stream::Stream(sys::Fd socket, const Cancellation& cancellation, const Stream* program)
    : socket_{std::move(socket)}, cancellation_{cancellation}, program_{program} {
    sys::set_no_delay(fd());
}

void Stream::fail(const std::string& why) const {
    if (program_ != nullptr) throw Failed{"the server's connection " + why};
    throw Abandoned{"the program's connection " + why};
}

void Stream::wait(short events, bool is_for_reply) const {
    std::array<pollfd, 2> sockets{{{fd(), events, 0}, {-1, 0, 0}}};
    if (is_for_reply && program_ != nullptr)
        sockets[1] = {program_->fd(), program_->signs_of_hanging_up(), 0};
    if (!cancellation_.wait(sockets, deadline)) fail("timed out");
    if (sockets[0].revents == 0 && sockets[1].revents != POLLIN) throw Abandoned{"the program hung up"};
}

/// This looks for TLS's close_notify too, because asyncio sends that and leaves the socket open until it is
/// answered.
short Stream::signs_of_hanging_up() const {
    if (!tls_) return POLLRDHUP;
    char byte = 0;
    ::ERR_clear_error();
    const int error = ::SSL_get_error(tls_.get(), ::SSL_peek(tls_.get(), &byte, 1));
    if (error == SSL_ERROR_ZERO_RETURN) throw Abandoned{"the program hung up"};
    return error == SSL_ERROR_WANT_READ ? POLLRDHUP | POLLIN : POLLRDHUP;
}

bool Stream::secure(Tls tls) {
    tls_ = std::move(tls);
    ::SSL_set_fd(tls_.get(), fd());
    while (true) {
        ::ERR_clear_error();
        const int error = ::SSL_get_error(tls_.get(), ::SSL_do_handshake(tls_.get()));
        if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) return error == SSL_ERROR_NONE;
        wait(error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT);
    }
}

std::optional<std::size_t> Stream::outcome_of(long result, short usual, short& awaited) const {
    if (result > 0) return result;
    if (!tls_) {
        if (result == 0) return 0;
        if (errno != EAGAIN) fail("broke: " + sys::error_text(errno));
        awaited = static_cast<short>(awaited | usual);
        return std::nullopt;
    }
    const int error = ::SSL_get_error(tls_.get(), static_cast<int>(result));
    if (error == SSL_ERROR_ZERO_RETURN && usual == POLLIN) return 0;
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) fail("broke");
    awaited = static_cast<short>(awaited | (error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT));
    return std::nullopt;
}

std::optional<std::size_t> Stream::try_read(std::span<char> buffer, short& awaited) {
    cancellation_.check();
    if (!tls_) return outcome_of(::recv(fd(), buffer.data(), buffer.size(), 0), POLLIN, awaited);
    ::ERR_clear_error();
    return outcome_of(::SSL_read(tls_.get(), buffer.data(), static_cast<int>(buffer.size())), POLLIN,
                      awaited);
}

std::optional<std::size_t> Stream::try_write(std::string_view bytes, short& awaited) {
    cancellation_.check();
    if (!tls_) return outcome_of(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT, awaited);
    if (bytes.size() <= SSL3_RT_MAX_PLAIN_LENGTH) return try_write_record(bytes, awaited);
    const Cork cork{fd()};
    std::size_t sent = 0;
    while (sent < std::min(bytes.size(), most_corked)) {
        const auto count = try_write_record(bytes.substr(sent), awaited);
        if (!count) break;
        sent += *count;
    }
    return sent > 0 ? std::optional{sent} : std::nullopt;
}

std::optional<std::size_t> Stream::try_write_record(std::string_view bytes, short& awaited) {
    ::ERR_clear_error();
    return outcome_of(::SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size())), POLLOUT,
                      awaited);
}

std::size_t Stream::read(std::span<char> buffer) {
    for (short awaited = 0;; wait(std::exchange(awaited, 0), true)) {
        if (const auto count = try_read(buffer, awaited)) return *count;
    }
}

void Stream::write(std::string_view bytes) {
    while (!bytes.empty()) {
        short awaited = 0;
        const auto count = try_write(bytes, awaited);
        if (!count) wait(awaited);
        bytes.remove_prefix(count.value_or(0));
    }
}

std::optional<char> Stream::peek() {
    wait(POLLIN);
    char byte = 0;
    return ::recv(fd(), &byte, 1, MSG_PEEK) == 1 ? std::optional{byte} : std::nullopt;
}

void Stream::finish() {
    while (tls_) {
        ::ERR_clear_error();
        const int result = ::SSL_shutdown(tls_.get());
        if (result >= 0 || ::SSL_get_error(tls_.get(), result) != SSL_ERROR_WANT_WRITE) break;
        wait(POLLOUT);
    }
    ::shutdown(fd(), SHUT_WR);
}

void Stream::cut() const {
    const sockaddr nowhere{AF_UNSPEC};
    static_cast<void>(::connect(fd(), &nowhere, sizeof nowhere) == 0);
}

namespace {

/// Does one read or write. Returns false if it would block.
bool advance(Flow& flow, std::size_t& sent, std::string& buffer, short& from_events, short& to_events) {
    if (flow.has_ended) return false;
    if (sent < flow.unsent.size()) {
        const auto count = flow.to.try_write(std::string_view{flow.unsent}.substr(sent), to_events);
        sent += count.value_or(0);
        return count.has_value();
    }
    const auto count = flow.from.try_read(buffer, from_events);
    if (!count) return false;
    flow.has_ended = *count == 0;
    if (flow.has_ended) flow.to.finish();
    flow.unsent = flow.filter({buffer.data(), *count});
    sent = 0;
    return true;
}

}  // namespace

void relay_both_ways(Flow up, Flow down, const Cancellation& cancellation) {
    std::string buffer(std::size_t{64} * 1024, '\0');
    std::array<std::size_t, 2> sent{};
    while (!up.has_ended || !down.has_ended) {
        std::array<pollfd, 2> sockets{{{up.from.fd(), 0, 0}, {up.to.fd(), 0, 0}}};
        auto& [near, far] = sockets;
        const bool went_up = advance(up, sent[0], buffer, near.events, far.events);
        if (advance(down, sent[1], buffer, far.events, near.events) || went_up) continue;
        for (auto& socket : sockets) socket.fd = socket.events == 0 ? -1 : socket.fd;
        cancellation.wait(sockets);
    }
}

}  // namespace agentbox::egress
