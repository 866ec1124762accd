#include "cell/init/call.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "cell/init/supervisor.hpp"
#include "cell/observe/observer.hpp"
#include "cell/walls/scope.hpp"

namespace agentbox::cell {
namespace {

using protocol::Exit;

constexpr auto warm_up_delay = std::chrono::milliseconds{1};

/// Forking the worker made init's pages copy-on-write. This takes those page faults while no caller is
/// waiting.
void warm_up() {
    auto [one, other] = sys::make_socket_pair();
    protocol::ChannelToCell sender{std::move(one), protocol::Peer::trusted};
    protocol::ChannelFromCell receiver{std::move(other), protocol::Peer::trusted};
    sender.send(protocol::Start{.argv = {4, layout::python_script}, .cwd = layout::workspace});
    sys::PollSet events;
    events.watch(receiver.fd(), POLLIN, [&] { receiver.await(); });
    events.wait();
    sys::list_folder(".");
}

/// A single call. Its worker is made ahead of the Start, and nothing outlives it.
class Call final : public Supervisor {
public:
    Call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main)
        : Supervisor{cell, host},
          program_{cell, streams().open_pipes(), worker_main},
          observer_{cell, host, std::move(program_.listener), std::move(cell.handles.name_server)} {}

private:
    void prepare() override {
        if (auto file = take_input_file()) program_.replace_input(std::move(file));
        if (start().collect != layout::workspace) make_folders_safely(start().collect);
        source_hash_ = try_hash_source(start());
    }

    void launch() override {
        cell().watchdog->start();
        program_.start(start());
        child_events_ = watch_children();
    }

    void watch_program(sys::PollSet& events) override {
        events.watch(child_events_.get(), POLLIN, [this] { reap(); });
        if (cell().handles.egress) cell().handles.egress->watch(events);
        program_.watch(events);
        observer_.watch(events);
    }

    void reap() {
        signalfd_siginfo event{};
        while (::read(child_events_.get(), &event, sizeof event) > 0) {
            // A program that forges this has only chosen its exit code, and is killed like any other.
            announced_ = event.ssi_signo == exit_announcement && event.ssi_code == SI_QUEUE &&
                         announces_exits(cell().plan) && static_cast<pid_t>(event.ssi_pid) == program_.pid();
            if (!announced_) continue;
            exit_ = exit_of(W_EXITCODE(event.ssi_int & 0xFF, 0));
            return;
        }
        int status = 0;
        for (pid_t ended = 0; !exit_ && (ended = cell().signals->tracer.reap(status, WNOHANG)) > 0;) {
            if (ended == program_.pid()) exit_ = exit_of(status);
        }
    }

    [[nodiscard]] pid_t signal_target() const override { return exit_ || is_stopping() ? 0 : program_.pid(); }

    std::optional<Exit> poll_exit() override {
        const auto limit = cell().watchdog->check();
        if (exit_) return exit_;
        if (is_stopping()) return Exit{Exit::Ending::stopped};
        if (observer_.must_stop()) return Exit{Exit::Ending::violation};
        return limit ? std::optional{Exit{*limit}} : std::nullopt;
    }

    protocol::FromCell clean_up(Exit exit) override {
        if (cell().watchdog->ran_out_of_tasks()) observer_.note_limit(violations::Rule::processes);
        // Waiting for deaths takes time, and a lone worker that has announced its exit will do nothing more.
        announced_&& worker_was_alone() ? kill_all_others() : kill_all();
        observer_.finish();
        streams().relay_rest();
        if (auto failure = program_.failure_to_start()) return std::move(*failure);
        return cell().watchdog->with_usage(exit);
    }

    /// Whether it never had a child or thread. The last field of /proc/loadavg is the cell's newest pid.
    [[nodiscard]] bool worker_was_alone() const {
        const auto& load_average = cell().handles.load_average;
        return load_average &&
               sys::read_all(load_average.get()).ends_with(sys::format(" {}\n", program_.pid()));
    }

    Listing files_to_return() override { return list_final_files(cell(), start(), source_hash_); }

    std::optional<std::size_t> source_hash_;
    sys::Fd child_events_;
    bool announced_ = false;
    std::optional<Exit> exit_;
    Program program_;
    Observer observer_;
};

}  // namespace

void serve_call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    Call call{cell, host, worker_main};
    host.send(protocol::Ready{});
    if (worker_main && !sys::wait_for(host.fd(), POLLIN, warm_up_delay)) warm_up();
    call.run();
}

}  // namespace agentbox::cell
