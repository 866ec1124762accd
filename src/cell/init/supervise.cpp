#include "cell/init/supervise.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "cell/init/watchdog.hpp"
#include "cell/walls/scope.hpp"

namespace agentbox::cell {
namespace {

using protocol::Exit;

class Supervisor {
public:
    Supervisor(const Setting& setting, protocol::ChannelFromCell& host, Program& program, Streams& streams,
               Observer& observer)
        : setting_{setting}, host_{host}, program_{program}, streams_{streams}, observer_{observer} {}

    Exit run(Watchdog* watchdog) {
        take_messages();
        while (!exit_) {
            sys::PollSet events;
            watch(events);
            if (watchdog != nullptr) events.wake_at(watchdog->next_sample());
            events.wait();
            if (observer_.must_stop()) end({Exit::Ending::violation});
            if (const auto limit = watchdog != nullptr ? watchdog->check() : std::nullopt) end({*limit});
            if (!exit_) host_.flush();
        }
        return *exit_;
    }

    /// It does not wait for a worker that has announced its exit and never had a child or thread.
    void kill_the_rest() const {
        const auto& load_average =
            setting_.retained.load_average;  // Its last field is the newest pid in the cell.
        const bool is_alone =
            announced_ && load_average &&
            sys::read_all(load_average.get()).ends_with(sys::format(" {}\n", program_.pid()));
        is_alone ? kill_all_others() : kill_all();
    }

private:
    void watch(sys::PollSet& events) {
        events.watch(child_events_.get(), POLLIN, [this] { reap(); });
        events.watch(host_.fd(), host_.events(), [this] {
            if (!host_.fill()) throw HostError{"the host has let go of the cell"};
            take_messages();
        });
        if (setting_.retained.provisions) setting_.retained.provisions->watch(events);
        program_.watch(events);
        observer_.watch(events);
        streams_.watch(events);
    }

    void end(Exit exit) {
        if (!exit_) exit_ = exit;
    }

    void reap() {
        signalfd_siginfo event{};
        while (::read(child_events_.get(), &event, sizeof event) > 0) {
            // A program that forges this has only chosen its exit code, and is killed like any other.
            announced_ = event.ssi_signo == exit_announcement && event.ssi_code == SI_QUEUE &&
                         announces_exits(setting_.plan) &&
                         static_cast<pid_t>(event.ssi_pid) == program_.pid();
            if (announced_) return end(exit_of(W_EXITCODE(event.ssi_int & 0xFF, 0)));
        }
        int status = 0;
        for (pid_t ended = 0; (ended = setting_.signals->tracer.reap(status, WNOHANG)) > 0;) {
            if (ended == program_.pid()) return end(exit_of(status));
        }
    }

    void take_messages() {
        while (const auto message = host_.next()) {
            if (const auto* signal = std::get_if<protocol::Signal>(&*message)) {
                if (!exit_) setting_.signals->send(program_.pid(), signal->number);
            } else if (std::holds_alternative<protocol::Stop>(*message)) {
                end({Exit::Ending::stopped});
            } else if (!streams_.accept(*message)) {
                throw protocol::ProtocolError{"a message out of turn"};
            }
        }
        streams_.pass_input();
    }

    const Setting& setting_;
    protocol::ChannelFromCell& host_;
    Program& program_;
    Streams& streams_;
    Observer& observer_;
    sys::Fd child_events_ = watch_children();
    bool announced_ = false;
    std::optional<Exit> exit_;
};

}  // namespace

protocol::FromCell supervise(const Setting& setting, protocol::ChannelFromCell& host, Program& program,
                             Streams& streams, Observer& observer, const protocol::Start& start) {
    Watchdog watchdog{setting.plan, setting.retained.proc.get(), *setting.memory, setting.folder.path()};
    const bool is_sampled = setting.plan.is_sampled();
    const auto began = sys::Clock::now();
    streams.limit(start);
    std::optional<Supervisor> supervisor;
    Exit exit;
    try {
        program.start(start);
        exit = supervisor.emplace(setting, host, program, streams, observer)
                   .run(is_sampled ? &watchdog : nullptr);
    } catch (...) {
        kill_all();
        throw;
    }
    exit.wall_nanoseconds = std::chrono::nanoseconds{sys::Clock::now() - began}.count();
    if (is_sampled && watchdog.ran_out_of_tasks()) observer.note_limit(violations::Rule::processes);
    supervisor->kill_the_rest();
    observer.finish();
    streams.relay_rest();
    if (auto failure = program.failure_to_start()) return std::move(*failure);

    exit.cpu_nanoseconds = watchdog.cpu_nanoseconds();
    exit.peak_memory = watchdog.peak_memory();
    add_usage(exit);
    return exit;
}

}  // namespace agentbox::cell
