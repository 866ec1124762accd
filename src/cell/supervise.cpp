#include "cell/supervise.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

namespace agentbox::cell {
namespace {

using protocol::Exit;

std::uint64_t nanoseconds(timeval time) {
    return std::chrono::nanoseconds{std::chrono::seconds{time.tv_sec} +
                                    std::chrono::microseconds{time.tv_usec}}
        .count();
}

class Supervisor {
public:
    Supervisor(protocol::ChannelFromCell& host, Program& program, const protocol::Start& start,
               Observer& observer)
        : host_{host}, program_{program}, observer_{observer}, room_{start.most_stdout, start.most_stderr} {}

    Exit run(Watchdog* watchdog) {
        take_messages();
        while (!exit_) {
            sys::PollSet events;
            watch(events);
            if (watchdog != nullptr) events.wake_at(watchdog->next_sample());
            events.wait();
            if (observer_.must_stop()) end(Exit::Ending::violation);
            if (const auto limit = watchdog != nullptr ? watchdog->check() : std::nullopt) end(*limit);
            if (!exit_) host_.flush();
        }
        return *exit_;
    }

    /// Once no writer is left, this cannot go on for ever.
    void relay_rest() {
        for (const std::size_t stream : {0, 1}) {
            while (relay_output(stream)) {
                if (host_.unsent() > protocol::chunk_size) host_.drain();
            }
        }
    }

private:
    void watch(sys::PollSet& events) {
        events.watch(program_.child_events(), POLLIN, [this] { reap(); });
        events.watch(host_.fd(), host_.events(), [this] {
            if (!host_.fill()) throw HostError{"the host has let go of the cell"};
            take_messages();
        });
        program_.watch(events);
        observer_.watch(events);
        if (!input_.empty()) events.watch(program_.input.get(), POLLOUT, [this] { relay_input(); });
        if (host_.unsent() > 0) return;
        for (const std::size_t stream : {0, 1}) {
            events.watch(program_.outputs.at(stream).get(), POLLIN, [this, stream] { relay_output(stream); });
        }
    }

    void end(Exit::Ending ending, int value = 0) {
        if (!exit_) exit_ = Exit{.ending = ending, .value = static_cast<std::uint8_t>(value)};
    }

    void reap() {
        const auto status = program_.reap();
        if (status && WIFEXITED(*status)) end(Exit::Ending::exited, WEXITSTATUS(*status));
        if (status && WIFSIGNALED(*status)) end(Exit::Ending::signaled, WTERMSIG(*status));
    }

    void take_messages() {
        while (const auto message = host_.next()) {
            std::visit(protocol::Overloaded{
                           [this](const protocol::Input& input) { input_ += input.bytes; },
                           [this](const protocol::InputEnd&) { input_ended_ = true; },
                           [this](const protocol::Stop&) { end(Exit::Ending::stopped); },
                           [](const auto&) { throw protocol::ProtocolError{"a message out of turn"}; },
                       },
                       *message);
        }
        relay_input();
    }

    void relay_input() {
        if (!input_.empty()) {
            auto taken = program_.input ? ::write(program_.input.get(), input_.data(), input_.size()) : -1;
            if (taken < 0 && program_.input && errno == EAGAIN) return;
            if (taken < 0) {  // Nobody will read it, and the host need send no more.
                program_.input.close();
                input_.clear();
                return;
            }
            input_.erase(0, taken);
            if (!input_ended_) host_.post(protocol::InputTaken{static_cast<std::uint32_t>(taken)});
        }
        if (input_ended_ && input_.empty()) program_.input.close();
    }

    bool relay_output(std::size_t stream) {
        sys::Fd& pipe = program_.outputs.at(stream);
        std::array<char, protocol::chunk_size> buffer;  // NOLINT(*-member-init)
        const auto count = pipe ? ::read(pipe.get(), buffer.data(), buffer.size()) : 0;
        if (count == 0) pipe.close();
        if (count <= 0) return false;
        const auto wanted = std::min<std::uint64_t>(count, room_.at(stream));
        room_.at(stream) -= wanted;
        if (wanted > 0) host_.post(protocol::Output{stream == 1, {buffer.data(), wanted}});
        return true;
    }

    protocol::ChannelFromCell& host_;
    Program& program_;
    Observer& observer_;
    std::array<std::uint64_t, 2> room_;
    std::string input_;
    bool input_ended_ = false;
    std::optional<Exit> exit_;
};

}  // namespace

protocol::FromCell supervise(protocol::ChannelFromCell& host, Program& program, const protocol::Start& start,
                             Watchdog* watchdog, Observer& observer) {
    Supervisor supervisor{host, program, start, observer};
    const auto began = sys::Clock::now();
    Exit exit;
    try {
        program.start(start);
        exit = supervisor.run(watchdog);
    } catch (...) {
        Program::kill_all();
        throw;
    }
    const std::chrono::nanoseconds wall = sys::Clock::now() - began;
    if (watchdog != nullptr && watchdog->ran_out_of_tasks()) observer.note_limit(observe::Rule::processes);
    program.end();
    observer.finish();
    supervisor.relay_rest();
    if (auto failure = program.failure_to_start()) return std::move(*failure);

    rusage usage{};
    ::getrusage(RUSAGE_CHILDREN, &usage);
    exit.wall_nanoseconds = wall.count();
    exit.cpu_nanoseconds = nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime);
    exit.peak_memory = usage.ru_maxrss * 1024;
    if (watchdog != nullptr) {
        exit.cpu_nanoseconds = std::max(exit.cpu_nanoseconds, watchdog->cpu_nanoseconds());
        exit.peak_memory = std::max(exit.peak_memory, watchdog->peak_memory());
    }
    return exit;
}

}  // namespace agentbox::cell
