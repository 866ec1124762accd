#include "cell/init/init.hpp"

#include <sched.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "base/protocol/layout.hpp"
#include "base/sys/check.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"
#include "cell/files/write_back.hpp"
#include "cell/init/foreground_job.hpp"
#include "cell/init/supervisor.hpp"
#include "cell/observe/observer.hpp"
#include "cell/session/session.hpp"
#include "cell/walls/landlock.hpp"

namespace agentbox::cell {

/// Runs the one program of a cell that is not a session, kills all that it started, and returns its files.
void serve_call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main);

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
        : Supervisor{cell, host}, host_channel_{host} {
        make_worker(streams().open_pipes(), worker_main);
    }

private:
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

    protocol::ChannelFromCell& host_channel_;
    std::optional<std::size_t> source_hash_;
    sys::Fd child_events_;
    bool announced_ = false;
    std::optional<Exit> exit_;
    std::optional<ForegroundJob> foreground_;
    std::unique_ptr<Program> program_;
    std::unique_ptr<Observer> observer_;
};

}  // namespace

void serve_call(CellContext& cell, protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    Call call{cell, host, worker_main};
    host.send(protocol::Ready{});
    if (worker_main && !sys::wait_for(host.fd(), POLLIN, warm_up_delay)) warm_up();
    call.run();
}

void reset_inherited_state(int socket) {
    sys::block_all_signals();  // The template's handlers would let the program interrupt init.
    sys::set_signal(SIGCHLD, SIG_DFL);
    sys::close_all_except({socket});
    const sys::Fd null = sys::open_path("/dev/null", O_RDWR);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) sys::redirect(null.get(), stream);
}

CellResources receive_resources(protocol::ChannelFromCell& host, bool has_mounts) {
    const auto message = host.await();
    if (!message) ::_exit(0);
    const auto& build = std::get<protocol::Build>(*message);
    CellResources resources;
    resources.needs_proc = build.needs_proc;
    resources.runs_compiled_code = build.runs_compiled_code;
    while (resources.cgroup_tasks.size() < build.cgroups)
        resources.cgroup_tasks.push_back(host.take_descriptor());
    for (const auto& at : build.inputs)
        resources.inputs.push_back({at, has_mounts ? host.take_descriptor() : sys::Fd{}});
    const auto take_layers = [&](const std::string& at, std::size_t count) {
        LayeredFolder folder{at, {}};
        while (folder.layers.size() < count) folder.layers.push_back(host.take_descriptor());
        return folder;
    };
    resources.workspace = take_layers(build.workspace, build.layers);
    for (const auto& [at, layers] : build.writes) resources.writes.push_back(take_layers(at, layers));
    if (build.has_image) resources.image = host.take_descriptor();
    if (build.has_storage) resources.storage = host.take_descriptor();
    if (!build.store_folder.empty()) resources.store_folder = {build.store_folder, host.take_descriptor()};
    if (build.has_report) resources.report = host.take_descriptor();
    resources.is_session = build.is_session;
    resources.folder = PrivateFolder{build.folder};
    return resources;
}

void serve(const protocol::CellPlan& plan, CellResources resources, InitHandles handles,
           protocol::ChannelFromCell& host, const WorkerMain& worker_main) {
    View view = view_of(plan, resources, handles.mounts);
    CellContext cell{plan, std::move(view), std::move(handles), resources.folder,
                     resources.folder.path() + resources.workspace.at};
    if (!cell.handles.mounts.writes.empty()) cell.write_back = std::make_shared<WriteBack>(cell);
    const bool is_session = std::exchange(resources, CellResources{}).is_session;
    is_session ? session::serve(cell, host, worker_main) : serve_call(cell, host, worker_main);
    host.drain();
    // Exiting now would keep this core busy with the cell's teardown while the host reads the result.
    while (true) ::pause();
}

void run_init(const protocol::CellPlan& plan, sys::Fd socket, const InitHooks& hooks) {
    protocol::ChannelFromCell host{std::move(socket), protocol::Peer::trusted};
    protocol::run_and_exit(host, [&] {
        reset_inherited_state(host.fd());
        CellResources resources = receive_resources(host, plan.has_own_mounts());
        if (hooks.bridge) return hooks.bridge(plan, std::move(resources), host);
        InitHandles handles =
            plan.has_namespaces() ? confine(plan, resources) : confine_without_namespaces(plan, resources);
        serve(plan, std::move(resources), std::move(handles), host, hooks.worker_main);
    });
}

namespace {

constexpr std::uint64_t cell_namespaces =
    CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;

/// A cell that has users gets its user namespace last. See cell/walls/users.hpp.
std::uint64_t namespaces_for(const protocol::CellPlan& plan) {
    if (!plan.has_namespaces()) return 0;
    return cell_namespaces | (plan.users ? 0 : CLONE_NEWUSER);
}

protocol::Failure explain(const std::system_error& error) {
    if (error.code().value() != ENOSPC) return protocol::to_failure(error);
    return {protocol::Failure::Cause::busy,
            "cannot create a cell's namespaces: this host's limit on them is used up.\n"
            "  Raise the user.max_*_namespaces sysctls, or run fewer calls at once."};
}

void clone_cell(ChannelFromTemplate& spawner, const protocol::CloneCell& request,
                const protocol::CellPlan& plan, const InitHooks& hooks) {
    sys::Fd socket = spawner.take_descriptor();
    const sys::Fd cgroup = request.has_cgroup ? spawner.take_descriptor() : sys::Fd{};
    try {
        auto init = sys::clone_process(namespaces_for(plan), cgroup.get());
        if (!init) run_init(plan, std::move(socket), hooks);
        spawner.post(protocol::CellCloned{request.id}, protocol::descriptor_list(std::move(init->handle)));
    } catch (const std::system_error& error) {
        spawner.post(protocol::CellFailed{request.id, explain(error)});
    }
    spawner.drain();
}

}  // namespace

void serve_cells(ChannelFromTemplate& spawner, const protocol::TemplateReady& ready, const InitHooks& hooks) {
    const auto first = spawner.await();
    if (!first) ::_exit(0);
    const auto& plan = std::get<protocol::CellPlan>(*first);
    confine_template(plan);
    if (!plan.has_own_pids()) {
        end_scope_on_sigterm();
        end_scope_if_a_child_is_killed();
    } else {
        sys::set_signal(SIGCHLD, SIG_IGN);  // The kernel then reaps each init.
    }
    spawner.send(ready);
    while (const auto request = spawner.await()) {
        clone_cell(spawner, std::get<protocol::CloneCell>(*request), plan, hooks);
    }
    ::_exit(0);
}

}  // namespace agentbox::cell
