#include "levels/guest/bridge.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {

EngineProcess::EngineProcess(const std::vector<std::string>& argv, sys::Fd socket, int number) {
    auto printed = sys::make_pipe();
    pid_ = sys::check(::fork(), "start {}", argv.front());
    if (pid_ == 0) {
        for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) sys::redirect(printed.write.get(), stream);
        sys::redirect(socket.get(), number);
        sys::close_all_except({number});
        sys::unblock_all_signals();
        std::array<char*, 1> no_variables{};
        ::execve(argv.front().c_str(), sys::to_pointers(argv).data(), no_variables.data());
        sys::write_all(STDERR_FILENO, sys::error_text(errno));
        ::_exit(1);
    }
    output_ = std::move(printed.read);
}

void EngineProcess::watch(sys::PollSet& events) {
    events.watch(output_.get(), POLLIN, [this] { read_output(); });
}

void EngineProcess::kill() const {
    sys::check(::kill(pid_, SIGKILL), "end an engine");
    sys::retry([this] { return ::waitpid(pid_, nullptr, 0); });
}

void EngineProcess::read_output() {
    std::array<char, 4096> buffer{};
    const auto count = ::read(output_.get(), buffer.data(), buffer.size());
    if (count <= 0) return output_.close();
    protocol::add_to_tail(printed_, {buffer.data(), static_cast<std::size_t>(count)});
}

void EngineProcess::throw_early_exit(std::string_view name) {
    const auto deadline = sys::Clock::now() + std::chrono::seconds{1};
    while (output_ && sys::Clock::now() < deadline &&
           sys::wait_for(output_.get(), POLLIN, deadline - sys::Clock::now()))
        read_output();
    std::string words;
    for (const auto line : sys::split(printed_, "\r\n")) words += "\n  " + sys::escape_controls(line);
    throw HostError{sys::format("{} ended before its cell was ready:{}", name, words)};
}

namespace {

constexpr std::size_t most_unsent = 4 * protocol::chunk_size;

}  // namespace

void Forwarder::watch(sys::PollSet& events) {
    const auto watch_side = [&](protocol::FrameSocket& side, const protocol::FrameSocket& other,
                                void (Forwarder::*read)()) {
        if (side.unsent() > 0) events.watch(side.fd(), POLLOUT, [&side] { side.flush(); });
        if (other.unsent() < most_unsent) events.watch(side.fd(), POLLIN, [this, read] { (this->*read)(); });
    };
    watch_side(outside_, inside_, &Forwarder::read_outside);
    if (!inside_has_gone_) watch_side(inside_, outside_, &Forwarder::read_inside);
}

void Forwarder::read_outside() {
    outside_has_gone_ = !outside_.fill();
    while (auto message = outside_.next()) {
        if (auto descriptors = intercept_(*message)) inside_.post(*message, std::move(*descriptors));
    }
    inside_.flush();
}

void Forwarder::read_inside() {
    inside_has_gone_ = !inside_.fill();
    while (const auto message = inside_.next()) {
        cell_has_replied_ = true;
        outside_.post(*message);
    }
    outside_.flush();
}

}  // namespace agentbox::levels
