#include "cell/session/step.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/tree.hpp"

namespace agentbox::cell::session {
namespace {

using protocol::Action;
using protocol::CollectMode;
using protocol::Exit;

constexpr auto kill_pause = std::chrono::milliseconds{2};

/// At the limit of processes, a step fails and its session goes on.
template <class Attempt>
std::optional<Exit> unless_out_of_processes(Attempt attempt) {
    try {
        return attempt();
    } catch (const std::system_error& error) {
        if (error.code() != std::errc::resource_unavailable_try_again) throw;
        return Exit{Exit::Ending::not_started, EAGAIN};
    }
}

}  // namespace

bool SessionParts::is_idle() {
    const std::size_t waiting = checkpoints.waiting_processes().size() + (interpreter.is_waiting() ? 1 : 0) +
                                (shell.is_waiting() ? 1 : 0);
    return processes_of_cell(context.cell.plan, context.proc()).size() == 1 + waiting;
}

void Step::prepare() {
    transient_ = start().transient;
    context_.transient.insert(transient_.begin(), transient_.end());
    if (start().collect_mode == CollectMode::files) make_folders_safely(start().collect, owner());
}

void Step::launch() {
    cpu_before_ = cell().watchdog->with_usage({}).cpu_nanoseconds;
    memory_kills_before_ = context_.memory_kills;
    times_out_of_tasks_before_ = cell().watchdog->times_out_of_tasks();
    const auto& parts = parts_.emplace(StepParts{context_, channel, start(), streams(), context_.tags.next(),
                                                 owner(), [this] { end_output(); }});
    const auto exit = unless_out_of_processes([&] {
        work_ = begin_work(parts);
        return work_ ? std::nullopt : std::optional{Exit{}};
    });
    if (exit) finish(*exit);
}

std::unique_ptr<StepWork> Step::begin_work(const StepParts& parts) {
    switch (start().action) {
        case Action::shell:
            return session_.shell.run(parts);
        case Action::python:
            return session_.interpreter.run(parts, take_input_file());
        case Action::checkpoint:
            return session_.checkpoints.make(parts);
        case Action::rollback:
            return session_.checkpoints.roll_back(parts);
        case Action::drop_checkpoints:
            session_.checkpoints.drop(start().argv);
            return nullptr;
        case Action::read_shell: {
            const auto state = session_.shell.export_state(cell());
            for (std::size_t at = 0; at < state.size(); at += protocol::chunk_size)
                channel.post(
                    protocol::Output{false, std::string_view{state}.substr(at, protocol::chunk_size)});
            return nullptr;
        }
        case Action::write_shell:
            session_.shell.import_state(cell(), start().source);
            return nullptr;
        case Action::nothing:
            return nullptr;
        default:
            return run_program(parts, open_streams());
    }
}

StandardStreams Step::open_streams() {
    const auto& terminal = start().terminal;
    auto ends = terminal ? streams().open_terminal(*terminal) : streams().open_pipes();
    if (const auto user = owner(); user && terminal)
        sys::check(::fchown(ends[0].get(), user->user, -1), "give the terminal to its user");
    if (auto file = take_input_file()) ends[0] = std::move(file);
    if (const auto& root = cell().handles.mounts.root; root && start().action == Action::pack_changes)
        ends[0] = sys::duplicate(root->upper.get());
    return ends;
}

void Step::watch_program(sys::PollSet& events) {
    if (is_stopping()) events.wake_at(sys::Clock::now() + kill_pause);
    work_->watch(events);
}

std::optional<Exit> Step::poll_exit() {
    if (is_stopping()) return work_->try_stop() ? std::optional{Exit{Exit::Ending::stopped}} : std::nullopt;
    return unless_out_of_processes([this] { return work_->poll_exit(); });
}

/// With no cgroup, nothing counts the forks that are refused.
bool Step::ran_out_of_tasks(const Exit& exit) {
    if (!cell().plan.has_task_rlimit() || !cell().plan.observe.enabled) return false;
    if (exit.ending == Exit::Ending::not_started && exit.value == EAGAIN) return true;
    if (exit.value != 0) cell().watchdog->count_tasks();  // The step may have failed between two samples.
    return cell().watchdog->times_out_of_tasks() > times_out_of_tasks_before_;
}

void Step::end_output() {
    if (std::exchange(has_ended_output_, true)) return;
    streams().relay_rest();
    streams().release_to(context_.orphaned_outputs);
}

protocol::FromCell Step::clean_up(Exit exit) {
    if (work_) work_->complete(exit);
    exit = cell().watchdog->with_usage(exit);
    exit.cpu_nanoseconds -= cpu_before_;
    exit.lost_a_process = context_.memory_kills > memory_kills_before_;
    if (ran_out_of_tasks(exit)) channel.post(violations::limit_hit(violations::Rule::processes));
    end_output();

    // A compiler's output must stay until it is sent. The step that runs it removes it.
    const bool is_build = start().collect_mode == CollectMode::files;
    if (is_build && exit.ending == Exit::Ending::exited && exit.value == 0) {
        context_.transient.erase(start().collect);
        std::erase(transient_, start().collect);
    }
    release();
    return exit;
}

Listing Step::files_to_return() {
    const auto mode = start().collect_mode;
    if (mode == CollectMode::nothing) return {};
    if (mode == CollectMode::everything) session_.checkpoints.keep_hosts_versions();
    protocol::Start wanted = start();
    if (wanted.action == Action::rollback) wanted.action = Action::nothing;  // Its argument is not a path.
    if (mode != CollectMode::changed && mode != CollectMode::mark_unchanged) {
        auto listing = list_files(cell(), wanted, context_.transient, OtherProcesses::alive);
        if (mode == CollectMode::everything && wanted.collect == cell().workspace)
            session_.checkpoints.mark_copies_of_host(listing);
        return listing;
    }
    auto listing = context_.changes.take(wanted, context_.transient);
    if (mode == CollectMode::mark_unchanged) return {};
    omit_largest_files(listing.items, start().most_file_bytes);
    return listing;
}

bool Step::try_abandon() {
    if (const pid_t worker = signal_target()) ::kill(worker, SIGKILL);
    release();
    return true;
}

/// Hands what outlives the step to the session, and removes its transient files.
void Step::release() {
    work_.reset();
    streams().release_to(context_.orphaned_outputs);
    for (const auto& path : std::exchange(transient_, {})) {
        context_.transient.erase(path);
        if (::unlink(path.c_str()) != 0) sys::try_remove_tree(path);  // Nothing else has its random name.
    }
}

}  // namespace agentbox::cell::session
