#include "cell/session/context.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/sys/file.hpp"
#include "cell/observe/large_allocations.hpp"
#include "cell/session/file_operations.hpp"
#include "cell/walls/landlock.hpp"

namespace agentbox::cell::session {

ProcessTree::ProcessTree(const CellContext& cell, protocol::ChannelFromCell& host, StandardStreams streams,
                         const WorkerMain& worker_main, StepTag tag)
    : program{cell, std::move(streams), worker_main, tag},
      observer{cell, host, std::move(program.listener), sys::Fd{}} {}

void ProcessTree::note_failure_to_start(protocol::Exit& exit) {
    const auto failure = worker->status ? program.failure_to_start() : std::nullopt;
    if (!failure) return;
    if (const auto* error = std::get_if<protocol::Failure>(&*failure)) throw HostError{error->message};
    exit.ending = std::get<protocol::Exit>(*failure).ending;
    exit.value = std::get<protocol::Exit>(*failure).value;
}

SessionContext::SessionContext(CellContext& cell, protocol::ChannelFromCell& host,
                               const protocol::Start& start, WorkerMain warm_python)
    : cell{cell},
      start{start},
      host_{host},
      warm_python_{std::move(warm_python)},
      name_server_{std::move(cell.handles.name_server),
                   [this](const std::string& name) { return note_lookup(name); }} {}

void SessionContext::watch(sys::PollSet& events) {
    drop_finished();
    if (cell.handles.egress) cell.handles.egress->watch(events);
    name_server_.watch(events);
    events.watch(child_events_.get(), POLLIN, [this] { reap(WNOHANG); });  // First: see observe_signals.
    for (const auto& tree : trees_) {
        tree->program.watch(events);
        tree->observer.watch(events);
    }
    for (auto& output : orphaned_outputs) {
        events.watch(output.get(), POLLIN, [&output] {
            std::array<char, protocol::chunk_size> ignored;  // NOLINT(*-member-init)
            const auto count = ::read(output.get(), ignored.data(), ignored.size());
            if (count == 0 || (count < 0 && errno != EAGAIN)) output.close();
        });
    }
}

void SessionContext::drop_finished() {
    orphaned_outputs.remove_if([](const sys::Fd& output) { return !output; });
    trees_.remove_if([](const auto& tree) {
        const bool is_over = tree.use_count() == 1 && tree->worker->status && !tree->observer.is_listening();
        if (is_over) tree->observer.finish();
        return is_over;
    });
}

void SessionContext::reap(int flags) {
    signalfd_siginfo event{};
    while (::read(child_events_.get(), &event, sizeof event) > 0) {
    }
    int status = 0;
    for (pid_t ended = 0; (ended = cell.signals->tracer.reap(status, flags)) > 0;) {
        if (const auto child = children_.extract(ended)) child.mapped()->status = status;
    }
}

/// A DNS query does not say who sent it, so it is attributed to the tree that last sent anything.
bool SessionContext::note_lookup(const std::string& name) {
    const auto sender =
        std::ranges::max_element(trees_, {}, [](const auto& tree) { return tree->observer.last_sent(); });
    return sender == trees_.end() || (*sender)->observer.note_lookup(name);
}

WorkerMain SessionContext::prepare_interpreter(protocol::Start& program) const {
    const auto largest = cell.plan.limits.largest_allocation();
    if (!largest) return warm_python_;
    if (!warm_python_ || !cell.plan.has_listener()) {
        program.environment.push_back(large_allocations_variable(cell.plan, *largest));
        return warm_python_;
    }
    return [this, bytes = *largest](Worker& worker) {
        bound_heap(bytes);
        warm_python_(worker);
    };
}

std::shared_ptr<ProcessTree> SessionContext::start_tree(protocol::ChannelFromCell& step,
                                                        protocol::Start program, StandardStreams streams,
                                                        StepTag tag) {
    // If a process in the background has filled the disk, this step has not.
    if (cell.plan.observe.enabled && cell.disk->read().has_filled)
        host_.post(violations::limit_hit(violations::Rule::disk));
    const bool is_interpreter = program.action == protocol::Action::session;
    WorkerMain worker_main = is_interpreter ? prepare_interpreter(program) : WorkerMain{};
    if (program.action >= protocol::Action::read_file)
        worker_main = [this](Worker& worker) {
            Additions additions{cell.handles.mounts.made};
            if (cell.handles.egress) cell.handles.egress->mark_additions(additions);
            run_file_operation(worker, additions);
        };
    auto tree =
        trees_.emplace_back(std::make_shared<ProcessTree>(cell, host_, std::move(streams), worker_main, tag));
    tree->worker = follow(tree->program.pid());
    tree->program.start(program);
    tree->observer.report_to(step);
    if (is_interpreter) tree->observer.follow_interpreter();
    return tree;
}

std::shared_ptr<ChildProcess> SessionContext::follow(pid_t process) {
    auto& child = children_[process];
    if (!child) child = std::make_shared<ChildProcess>(ChildProcess{process});
    return child;
}

void SessionContext::assign_to_step(ProcessTree& tree, protocol::ChannelFromCell& step) {
    tree.observer.finish();
    tree.observer.report_to(step);
}

void SessionContext::reassign_to_session(ProcessTree& tree) {
    name_server_.drain();
    tree.observer.check_open_files();
    assign_to_step(tree, host_);
}

void SessionContext::kill_everyone() {
    kill_all_others();
    reap(0);
}

void SessionContext::finish() {
    name_server_.drain();
    for (const auto& tree : trees_) tree->observer.finish();
}

bool SessionContext::must_stop() const {
    return std::ranges::any_of(trees_, [](const auto& tree) { return tree->observer.must_stop(); });
}

}  // namespace agentbox::cell::session
