#include "cell/init/call.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "cell/files/write_back.hpp"
#include "cell/init/foreground_job.hpp"
#include "cell/init/init.hpp"
#include "cell/init/started_python.hpp"
#include "cell/init/supervisor.hpp"
#include "cell/observe/observer.hpp"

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
    Call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main,
         const std::optional<protocol::PythonPlan>& python)
        : Supervisor{cell, host},
          context_{cell},
          host_channel_{host},
          has_started_python_{python.has_value()} {
        make_worker(streams().open_pipes(), python ? exec_of_python(cell.plan, *python) : worker_main);
        if (python) await_started_python(cell.plan, *program_, *observer_);
    }

private:
    void attach_folders(const protocol::Build& build) override {
        const auto mounter = std::move(context_.handles.late_mounter);
        if (!mounter) throw protocol::ProtocolError{"a message out of turn"};
        const CellResources late = take_resources(build, host_channel_, true);
        mounter->mount(late, context_.handles.mounts);
        context_.view = view_of(cell().plan, late, cell().handles.mounts);
        context_.workspace = late.workspace.at;
        has_late_folders_ = true;
        host_channel_.send(protocol::Ready{});
    }

    void complete(protocol::Start& start) const override {
        if (!has_started_python_) Supervisor::complete(start);  // It has the account's variables already.
        start.has_late_folders = has_late_folders_;
        start.late_overlay = has_late_folders_ && cell().handles.mounts.workspace ? cell().workspace : "";
    }

    void prepare() override {
        if (const auto& size = start().terminal) give_terminal(*size);
        if (auto file = take_input_file()) program_->replace_input(std::move(file));
        if (start().collect != cell().workspace) make_folders_safely(start().collect, owner());
        source_hash_ = try_hash_source(start());
    }

    void make_worker(StandardStreams ends, const WorkerMain& worker_main) {
        program_ = std::make_unique<Program>(cell(), std::move(ends), worker_main);
        const sys::Fd& name_server = cell().handles.name_server;
        observer_ = std::make_unique<Observer>(cell(), host_channel_, std::move(program_->listener),
                                               name_server ? sys::duplicate(name_server.get()) : sys::Fd{});
    }

    /// A controlling terminal can only be inherited, so this takes a new worker. Such a call is never warm.
    void give_terminal(protocol::WindowSize size) {
        program_->discard();
        auto ends = streams().open_terminal(size);
        const sys::Fd terminal = sys::duplicate(ends[0].get());
        if (const auto user = owner())
            sys::check(::fchown(terminal.get(), user->user, -1), "give the terminal to its user");
        ForegroundJob::take_terminal(terminal.get());
        if (cell().plan.gvisor == protocol::CellPlan::Gvisor::inside) streams().send_terminal_signals();
        make_worker(std::move(ends), {});
        foreground_.emplace(cell(), program_->pid(), terminal.get());
    }

    void launch() override {
        cell().watchdog->start();
        program_->start(start());
        child_events_ = watch_children();
    }

    void watch_program(sys::PollSet& events) override {
        events.watch(child_events_.get(), POLLIN, [this] { reap(); });
        if (cell().handles.egress) cell().handles.egress->watch(events);
        if (foreground_) foreground_->watch(events, streams());
        if (cell().write_back) cell().write_back->watch(events);
        program_->watch(events);
        observer_->watch(events);
    }

    void reap() {
        signalfd_siginfo event{};
        while (::read(child_events_.get(), &event, sizeof event) > 0) {
            // A program that forges this has only chosen its exit code, and is killed like any other.
            announced_ = event.ssi_signo == exit_announcement && event.ssi_code == SI_QUEUE &&
                         announces_exits(cell().plan) && static_cast<pid_t>(event.ssi_pid) == program_->pid();
            if (!announced_) continue;
            exit_ = exit_of(W_EXITCODE(event.ssi_int & 0xFF, 0));
            return;
        }
        int status = 0;
        for (pid_t ended = 0;
             (!exit_ || is_hanging_up()) && (ended = cell().signals->tracer.reap(status, WNOHANG)) > 0;) {
            if (ended == program_->pid()) exit_ = exit_of(status);
        }
        if (!exit_ && foreground_) foreground_->check_for_stop();
    }

    [[nodiscard]] bool is_hanging_up() const {
        return foreground_ && !announced_ && foreground_->is_hanging_up();
    }

    void send_signal(int number) override {
        if (foreground_ && number == SIGHUP) return foreground_->hang_up(streams());
        if (foreground_ && number == SIGCONT) return foreground_->resume();
        cell().signals->send(program_->pid(), number);
    }

    [[nodiscard]] pid_t signal_target() const override {
        return exit_ || is_stopping() ? 0 : program_->pid();
    }

    std::optional<Exit> poll_exit() override {
        const auto limit = cell().watchdog->check();
        if (exit_ && (!is_hanging_up() || is_stopping() || limit || observer_->must_stop())) return exit_;
        if (is_stopping()) return Exit{Exit::Ending::stopped};
        if (observer_->must_stop()) return Exit{Exit::Ending::violation};
        return limit ? std::optional{Exit{*limit}} : std::nullopt;
    }

    protocol::FromCell clean_up(Exit exit) override {
        if (cell().watchdog->ran_out_of_tasks()) observer_->note_limit(violations::Rule::processes);
        // Waiting for deaths takes time, and a lone worker that has announced its exit will do nothing more.
        announced_&& worker_was_alone() ? kill_all_others() : kill_all();
        observer_->finish();
        streams().relay_rest();
        if (auto failure = program_->failure_to_start()) return std::move(*failure);
        return cell().watchdog->with_usage(exit);
    }

    /// Whether it never had a child or thread. The last field of /proc/loadavg is the cell's newest pid.
    [[nodiscard]] bool worker_was_alone() const {
        const auto& load_average = cell().handles.load_average;
        return load_average &&
               sys::read_all(load_average.get()).ends_with(sys::format(" {}\n", program_->pid()));
    }

    Listing files_to_return() override { return list_final_files(cell(), start(), source_hash_); }

    CellContext& context_;
    protocol::ChannelFromCell& host_channel_;
    bool has_started_python_;
    bool has_late_folders_ = false;
    std::optional<std::size_t> source_hash_;
    sys::Fd child_events_;
    bool announced_ = false;
    std::optional<Exit> exit_;
    std::optional<ForegroundJob> foreground_;
    std::unique_ptr<Program> program_;
    std::unique_ptr<Observer> observer_;
};

}  // namespace

void serve_call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main,
                const std::optional<protocol::PythonPlan>& python) {
    Call call{cell, host, worker_main, python};
    host.send(protocol::Ready{});
    if (worker_main && !sys::wait_for(host.fd(), POLLIN, warm_up_delay)) warm_up();
    call.run();
}

}  // namespace agentbox::cell
