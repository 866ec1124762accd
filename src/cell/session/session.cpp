#include "cell/session/session.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <list>

#include "base/sys/relay.hpp"
#include "cell/session/step.hpp"

namespace agentbox::cell::session {
namespace {

using Ending = protocol::Exit::Ending;

/// On loopback a refusal comes at once. Otherwise the connection may still be under way.
template <class Address>
sys::Fd try_connect(int family, const Address& address) {
    sys::Fd socket{::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    const auto attempt = [&] {
        return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
    };
    if (!attempt() && !(errno == EINPROGRESS && (attempt() || errno == EALREADY))) return {};
    sys::set_no_delay(socket.get());
    return socket;
}

sys::Fd try_connect_to_loopback(std::uint16_t port) {
    if (auto socket = try_connect(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}))
        return socket;
    return try_connect(AF_INET6, sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback});
}

class Session {
public:
    Session(Setting& setting, protocol::ChannelFromCell& host, protocol::Start start,
            const WorkerMain& warm_python)
        : plan_{setting.plan}, host_{host}, household_{setting, host, std::move(start), warm_python} {}

    protocol::Exit run() {
        const auto began = sys::Clock::now();
        for (take_messages(); !ending_;) turn();
        const Ending ending = *ending_;
        end_steps(ending == Ending::exited ? Ending::stopped : ending);
        for (auto& step : steps_) {
            step.advance();
            step.stay_on_the_line();  // The host must hear why the session ended before a step is cut off.
        }
        household_.finish();
        auto exit = household_.usage();
        exit.ending = ending;
        exit.wall_nanoseconds = std::chrono::nanoseconds{sys::Clock::now() - began}.count();
        return exit;
    }

private:
    void turn() {
        sys::PollSet events;
        household_.watch(events);
        for (auto& step : steps_) step.watch(events);
        for (auto& tunnel : tunnels_) tunnel.watch(events);
        host_.flush();
        events.watch(host_.fd(), host_.events(), [this] {
            if (!host_.fill()) throw HostError{"the host has let go of the cell"};
            take_messages();
        });
        const bool is_sampled = plan_.is_sampled();
        if (is_sampled) events.wake_at(household_.watchdog.next_sample());
        events.wait();

        if (household_.must_stop()) ending_ = Ending::violation;
        if (const auto limit = is_sampled ? household_.watchdog.check() : std::nullopt) {
            end_steps(*limit);
            if (*limit == Ending::over_cpu || *limit == Ending::over_disk)
                ending_ = limit;  // Killing frees neither.
        }
        if (ending_) return;
        steps_.remove_if([](Step& step) { return !step.advance(); });
        tunnels_.remove_if([](const sys::Relay& tunnel) { return tunnel.is_over(); });
    }

    void end_steps(Ending ending) {
        household_.kill_everyone();
        for (auto& step : steps_) step.end_as(ending);
    }

    void take_messages() {
        while (const auto message = host_.next()) {
            if (std::holds_alternative<protocol::OpenStep>(*message)) {
                steps_.emplace_back(household_, host_.take_descriptor());
            } else if (const auto* tunnel = std::get_if<protocol::OpenTunnel>(&*message)) {
                sys::Fd outer = host_.take_descriptor();
                if (auto inner = try_connect_to_loopback(tunnel->port))
                    tunnels_.emplace_back(std::move(outer), std::move(inner));
            } else {
                ending_ =
                    std::holds_alternative<protocol::InputEnd>(*message) ? Ending::exited : Ending::stopped;
            }
        }
    }

    const protocol::CellPlan& plan_;
    protocol::ChannelFromCell& host_;
    SessionContext household_;
    std::list<Step> steps_;
    std::list<sys::Relay> tunnels_;
    std::optional<Ending> ending_;
};

}  // namespace

protocol::Exit serve(Setting& setting, protocol::ChannelFromCell& host, protocol::Start start,
                     const WorkerMain& warm_python) try {
    return Session{setting, host, std::move(start), warm_python}.run();
} catch (...) {
    kill_all();
    throw;
}

}  // namespace agentbox::cell::session
