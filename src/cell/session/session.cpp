#include "cell/session/session.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <list>
#include <optional>

#include "base/sys/relay.hpp"
#include "cell/files/write_back.hpp"
#include "cell/session/oom_order.hpp"
#include "cell/session/step.hpp"

namespace agentbox::cell::session {
namespace {

using Ending = protocol::Exit::Ending;

/// On loopback a refusal comes at once, so a connection that is still in progress counts as made.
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

/// A call with no program of its own. Its event loop also serves its steps and tunnels.
class Session final : public Supervisor {
public:
    Session(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& warm_python)
        : Supervisor{cell, host},
          host_channel_{host},
          interpreter_{cell.interpreter},
          context_{cell, host, start(), warm_python} {}

private:
    void prepare() override {}
    void launch() override { cell().watchdog->start(); }

    void watch_program(sys::PollSet& events) override {
        const InterpreterProcess* python = parts_.interpreter.live();
        interpreter_ = python == nullptr ? 0 : python->process->pid;
        oom_scores_.watch(events, !parts_.interpreter.is_waiting(),
                          [this] { return parts_.checkpoints.waiting_processes(); });
        context_.watch(events);
        parts_.interpreter.watch(events);
        if (cell().write_back) cell().write_back->watch(events);
        for (auto& step : steps_) step.watch(events);
        for (auto& tunnel : tunnels_) tunnel.watch(events);
    }

    bool accept(const protocol::ToCell& message) override {
        if (std::holds_alternative<protocol::OpenStep>(message)) {
            steps_.emplace_back(parts_, host_channel_.take_descriptor());
        } else if (const auto* tunnel = std::get_if<protocol::OpenTunnel>(&message)) {
            sys::Fd outer = host_channel_.take_descriptor();
            if (auto inner = try_connect_to_loopback(tunnel->port))
                tunnels_.emplace_back(std::move(outer), std::move(inner));
        } else {
            ending_ = std::holds_alternative<protocol::InputEnd>(message) ? Ending::exited : Ending::stopped;
        }
        return true;
    }

    std::optional<protocol::Exit> poll_exit() override {
        if (is_stopping()) ending_ = Ending::stopped;
        if (context_.must_stop()) ending_ = Ending::violation;
        const auto limit = cell().watchdog->check();
        if (limit == Ending::over_memory &&
            try_killing_to_fit(cell(), parts_.checkpoints.waiting_processes())) {
            ++context_.memory_kills;
        } else if (limit) {
            end_steps(*limit);
            // Killing frees memory and processes, so the session survives those limits, but not these.
            if (*limit == Ending::over_cpu || *limit == Ending::over_disk) ending_ = limit;
        }
        if (ending_) return protocol::Exit{*ending_};
        steps_.remove_if([](Step& step) { return !step.advance(); });
        tunnels_.remove_if([](const sys::Relay& tunnel) { return tunnel.is_over(); });
        return std::nullopt;
    }

    void end_steps(Ending ending) {
        context_.kill_everyone();
        for (auto& step : steps_) step.end_as(ending);
    }

    protocol::FromCell clean_up(protocol::Exit exit) override {
        end_steps(exit.ending == Ending::exited ? Ending::stopped : exit.ending);
        for (auto& step : steps_) {
            step.advance();
            step.keep_socket_open();  // The host must learn why the session ended before a step's socket
                                      // closes.
        }
        context_.finish();
        steps_.clear();  // This removes any file that had arrived only in part.
        tunnels_.clear();
        return cell().watchdog->with_usage(exit);
    }

    /// A session that its caller did not close returns its files, which exist nowhere else.
    Listing files_to_return() override {
        if (ending_ == Ending::exited) return {};
        auto listing = list_final_files(cell(), start(), std::nullopt);
        omit_largest_files(listing.items, start().most_file_bytes);  // One may be why the session ended.
        return listing;
    }

    protocol::ChannelFromCell& host_channel_;
    pid_t& interpreter_;  ///< The cell's, which all other parts only read.
    SessionContext context_;
    SessionParts parts_{context_};
    OomScores oom_scores_{cell()};
    std::list<Step> steps_;
    std::list<sys::Relay> tunnels_;
    std::optional<Ending> ending_;
};

}  // namespace

void serve(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& warm_python) {
    Session session{cell, host, warm_python};
    host.send(protocol::Ready{});
    session.run();
}

}  // namespace agentbox::cell::session
