#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <filesystem>
#include <string>

#include <agentbox/error.hpp>

#include "base/protocol/channel.hpp"
#include "base/protocol/failure.hpp"
#include "base/sys/fd.hpp"
#include "base/sys/format.hpp"
#include "base/sys/immovable.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/process.hpp"

namespace agentbox::launcher {

/// The folder of the helper programs, which is beside this library.
const std::filesystem::path& helper_folder();

struct Helper {
    pid_t pid;
    sys::Fd socket;
};

/// Starts a program from helper_folder(), in a new Unix session.
Helper start_helper(const std::string& name);

/// A helper that is set up by one message, and then only handed sockets. It is started again if it is lost.
template <class Sent, class Received>
class ResidentHelper {
public:
    /// Returns once the helper is ready. `needs` names the libraries that it loads, for the error message.
    ResidentHelper(std::string name, Sent setup, std::string_view needs)
        : name_{std::move(name)}, setup_{std::move(setup)} {
        start();
        channel_.drain();
        const auto reply =
            sys::wait_for(channel_.fd(), POLLIN, std::chrono::minutes{1}) ? channel_.await() : std::nullopt;
        if (reply && !std::holds_alternative<protocol::Failure>(*reply)) return;
        stop();
        if (reply) std::rethrow_exception(protocol::to_exception(std::get<protocol::Failure>(*reply)));
        throw HostError{sys::format("{} did not start. It needs {}", name_, needs)};
    }
    ~ResidentHelper() { stop(); }
    AGENTBOX_IMMOVABLE(ResidentHelper);

    void hand_over(const Sent& message, std::vector<sys::Fd> sockets) {
        hear();
        if (!handle_) start();
        channel_.post(message, std::move(sockets));
        channel_.flush();
    }

    void watch(sys::PollSet& events) {
        if (!handle_) return;
        channel_.flush();
        events.watch(channel_.fd(), channel_.events(), [this] { hear(); });
    }

    void stop() {
        if (!handle_) return;
        ::shutdown(channel_.fd(), SHUT_RDWR);  // The helper may run as a user that the host cannot signal.
        sys::kill_process(handle_.get());
        sys::reap_process(handle_.get());
        handle_.close();
        channel_ = {sys::Fd{}, protocol::Peer::hostile};
    }

private:
    void start() {
        auto [pid, socket] = start_helper(name_);
        handle_ = sys::duplicate(sys::open_process(pid).get());
        channel_ = {std::move(socket), protocol::Peer::hostile};
        channel_.post(setup_);
    }

    void hear() {
        if (!handle_) return;
        const bool is_open = channel_.fill();
        while (channel_.next()) {
        }
        if (!is_open) stop();
    }

    std::string name_;
    Sent setup_;
    sys::Fd handle_;
    protocol::Channel<Sent, Received> channel_{sys::Fd{}, protocol::Peer::hostile};
};

}  // namespace agentbox::launcher
