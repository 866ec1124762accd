// The channel to a microVM, with both its ends in this process.

#include <sys/socket.h>

#include <array>
#include <random>

#include "catch.hpp"
#include "levels/microvm/multiplexer.hpp"

using namespace agentbox;
using namespace agentbox::levels;

namespace {

struct Ends {
    Ends() : Ends{sys::make_socket_pair()} {}
    explicit Ends(std::pair<sys::Fd, sys::Fd> pair)
        : host_channel{std::move(pair.first), protocol::Peer::hostile},
          guest_channel{std::move(pair.second), protocol::Peer::trusted} {}

    /// The sockets that a program on each side would hold.
    std::pair<sys::Fd, sys::Fd> open(vm::StreamId id) {
        auto [outside, for_host] = sys::make_socket_pair();
        auto [inside, for_guest] = sys::make_socket_pair();
        host.attach(id, std::move(for_host));
        guest.attach(id, std::move(for_guest));
        return {std::move(outside), std::move(inside)};
    }

    void turn(int times = 1) {
        for (; times > 0; --times) {
            sys::PollSet events;
            host.watch(events);
            guest.watch(events);
            events.wake_at(sys::Clock::now());
            events.wait();
        }
    }

    vm::Channel host_channel;
    vm::Channel guest_channel;
    Multiplexer host{host_channel, [](const vm::Message&) {}};
    Multiplexer guest{guest_channel, [](const vm::Message&) {}};
};

ssize_t send_some(const sys::Fd& socket, std::string_view bytes) {
    return ::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

TEST_CASE("a stream arrives whole and ends, while another is never read") {
    std::mt19937 random{9};
    std::string sent(5 * Multiplexer::window, '\0');
    for (char& byte : sent) byte = static_cast<char>(random());
    Ends ends;
    const auto [stuck_outside, stuck_inside] = ends.open(2);
    const auto [outside, inside] = ends.open(4);
    std::size_t stuck = 0;
    std::string_view unsent = sent;
    std::string received;
    ssize_t count = -1;
    for (int turns = 0; count != 0 && turns < 100'000; ++turns) {
        stuck += std::max<ssize_t>(send_some(stuck_inside, sent), 0);
        unsent.remove_prefix(std::max<ssize_t>(send_some(inside, unsent.substr(0, random() % 100'000)), 0));
        if (unsent.empty()) ::shutdown(inside.get(), SHUT_WR);
        ends.turn();
        std::array<char, 8192> buffer{};
        count = ::recv(outside.get(), buffer.data(), 1 + (random() % buffer.size()), MSG_DONTWAIT);
        received.append(buffer.data(), std::max<ssize_t>(count, 0));
    }
    CHECK(count == 0);
    CHECK((received == sent));
    CHECK(stuck > Multiplexer::window);
    CHECK(send_some(stuck_inside, "x") < 0);
}

TEST_CASE("a writer learns that its reader has gone") {
    Ends ends;
    auto [outside, inside] = ends.open(2);
    CHECK(send_some(inside, "x") == 1);
    outside.close();
    ends.turn(10);
    CHECK((send_some(inside, "x") < 0 && errno == EPIPE));
}

TEST_CASE("a guest cannot make its host hold more than a window") {
    Ends ends;
    const auto sockets = ends.open(2);
    const std::string chunk(protocol::chunk_size, 'x');
    for (int count = 0; count < 100; ++count) ends.guest_channel.post(vm::Data{2, chunk});
    CHECK_THROWS_AS(ends.turn(1000), protocol::ProtocolError);
    CHECK_THROWS_AS(ends.host.attach(2, sys::make_socket_pair().first), protocol::ProtocolError);
}
