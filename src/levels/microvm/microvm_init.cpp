#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <deque>

#include "base/sys/check.hpp"
#include "levels/cgroups/meter.hpp"
#include "levels/guest/forwarder.hpp"
#include "levels/microvm/boot.hpp"
#include "levels/microvm/microvm.hpp"
#include "levels/microvm/switchboard.hpp"
#include "levels/microvm/thrash_guard.hpp"

namespace agentbox::levels {
namespace {

using Descriptors = std::vector<sys::Fd>;

constexpr auto report_period = std::chrono::milliseconds{250};

/// A sockaddr, as a system call fills one in.
struct Place {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;

    sockaddr* address() { return reinterpret_cast<sockaddr*>(&storage); }
    [[nodiscard]] std::string bytes() const { return {reinterpret_cast<const char*>(&storage), size}; }
};

class Guest {
public:
    Guest(sys::Fd port, const std::function<void()>& be_spawner)
        : spawner_{start_spawner(be_spawner), protocol::Peer::trusted},
          line_{std::move(port), protocol::Peer::trusted} {}

    void run() {
        auto [ours, theirs] = sys::make_socket_pair();
        host_ = {std::move(ours), protocol::Peer::trusted};
        board_.attach(0, std::move(theirs));
        try {
            forwarder_.emplace(host_, build_cell(),
                               [this](protocol::ToCell& message) { return inspect(message); });
        } catch (const std::exception& error) {
            host_.send(protocol::to_failure(error));
        }
        while (true) turn();  // Its host ends it.
    }

private:
    sys::Fd build_cell() {
        line_.send(line::Booted{});
        auto setup = std::get<line::Setup>(line_.await().value_or(line::Time{}));
        line_.send(line::Time{});
        set_clock(std::get<line::Time>(line_.await().value_or(line::End{})));
        add_entropy(setup.entropy);
        adapt_to_guest(setup.plan);
        spawner_.post(setup.plan);
        spawner_.send(protocol::BuildCell{0, setup.spec});
        while (const auto message = spawner_.await()) {
            if (const auto* failure = std::get_if<protocol::Failure>(&*message))
                std::rethrow_exception(protocol::to_exception(*failure));
            if (const auto* failed = std::get_if<protocol::CellFailed>(&*message))
                std::rethrow_exception(protocol::to_exception(failed->failure));
            if (const auto* ready = std::get_if<protocol::SpawnerReady>(&*message)) {
                if (!ready->warnings.empty()) throw HostError{"in the microVM, " + ready->warnings.front()};
                landlock_ = ready->landlock;
            }
            if (const auto* built = std::get_if<protocol::CellBuilt>(&*message)) {
                counters_ = cgroups::Counters{built->meter};
                counters_.hold_all();
                thrash_guard_.emplace(built->meter.memory_folder);
                return spawner_.take_descriptor();
            }
        }
        throw HostError{"the microVM's spawner ended"};
    }

    void turn() {
        if (forwarder_ && forwarder_->is_over()) forwarder_.reset();
        if (!forwarder_) host_.release();
        if (sys::Clock::now() >= next_report_) {
            if (thrash_guard_) thrash_guard_->check();
            report();
            next_report_ = sys::Clock::now() + report_period;
        }
        sys::PollSet events;
        events.wake_at(next_report_);
        for (auto& socket : sockets_) {
            if (&socket == &sockets_.front()) {
                events.watch(socket.get(), POLLIN, [this] { pass_query(); });
            } else if (board_.has_room()) {
                events.watch(socket.get(), POLLIN, [this, &socket] { pass_connections(socket); });
            }
        }
        board_.watch(events);
        if (forwarder_) forwarder_->watch(events);
        events.wait();
    }

    void report() {
        line_.post(protocol::GuestReport{
            static_cast<std::uint64_t>(counters_.cpu_time().value_or(std::chrono::nanoseconds{}).count()),
            counters_.peak_memory().value_or(0), counters_.memory_kills(), counters_.refused_forks(),
            landlock_});
    }

    void hear(const line::Message& message) {
        if (const auto* time = std::get_if<line::Time>(&message)) set_clock(*time);
        if (const auto* trust = std::get_if<protocol::Trust>(&message)) trust_ = *trust;
        if (const auto* open = std::get_if<line::Open>(&message)) {
            auto [ours, theirs] = sys::make_socket_pair();
            board_.attach(open->stream, std::move(ours));
            opened_.push_back(std::move(theirs));
        }
        if (const auto* answer = std::get_if<line::Datagram>(&message))
            ::sendto(sockets_.front().get(), answer->bytes.data(), answer->bytes.size(), MSG_DONTWAIT,
                     reinterpret_cast<const sockaddr*>(answer->client.data()), answer->client.size());
    }

    std::optional<Descriptors> inspect(protocol::ToCell& message) {
        shift_expiry(message, 1);
        if (std::holds_alternative<protocol::ConnectProxy>(message)) {
            stand_in_for_gate();
            return std::nullopt;
        }
        if (!carries_a_stream(message)) return Descriptors{};
        auto descriptors = protocol::descriptor_list(std::move(opened_.front()));
        opened_.pop_front();
        return descriptors;
    }

    void stand_in_for_gate() {
        auto [ours, theirs] = sys::make_socket_pair();
        if (forwarder_)
            forwarder_->inside().send(protocol::ConnectProxy{}, protocol::descriptor_list(std::move(theirs)));
        protocol::Channel<protocol::Trust, protocol::Sockets> init{std::move(ours), protocol::Peer::trusted};
        const auto given = init.await();
        while (given && sockets_.size() <= given->listeners) sockets_.push_back(init.take_descriptor());
        init.send(trust_);
    }

    void pass_query() {
        std::array<char, 512> query{};
        Place client;
        const auto size = ::recvfrom(sockets_.front().get(), query.data(), query.size(), MSG_DONTWAIT,
                                     client.address(), &client.size);
        if (size > 0)
            line_.post(line::Datagram{client.bytes(), {query.data(), static_cast<std::size_t>(size)}});
    }

    void pass_connections(sys::Fd& listener) {
        while (board_.has_room()) {
            sys::Fd connection{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
            if (!connection && errno == EINVAL) return listener.close();  // Init has given up its port.
            Place asked_for;
            if (!connection || ::getsockname(connection.get(), asked_for.address(), &asked_for.size) != 0)
                return;
            sys::set_no_delay(connection.get());
            line_.post(line::Open{last_stream_ += 2, asked_for.bytes()});
            board_.attach(last_stream_, std::move(connection));
        }
    }

    protocol::Channel<protocol::ToSpawner, protocol::FromSpawner> spawner_;
    line::Channel line_;
    Switchboard board_{line_, [this](const line::Message& message) { hear(message); },
                       [this](line::StreamId id) {
                           if (id % 2 == 0) report();  // What was read may end a call or a step.
                       }};
    protocol::ChannelFromCell host_{sys::Fd{}, protocol::Peer::trusted};
    std::optional<Forwarder> forwarder_;
    cgroups::Counters counters_;
    std::optional<ThrashGuard> thrash_guard_;
    std::uint64_t landlock_ = 0;
    sys::Clock::time_point next_report_;
    std::deque<sys::Fd> opened_;
    protocol::Trust trust_;
    Descriptors sockets_;  ///< The name server's, then the listeners.
    line::StreamId last_stream_ =
        (line::StreamId{1} << 32U) + 1;  // Above the steps', so they are heard first.
};

}  // namespace

void be_init_of_microvm(const std::function<void()>& be_spawner) {
    Guest{finish_booting(), be_spawner}.run();
    ::_exit(1);
}

}  // namespace agentbox::levels
