#include "cell/session/context.hpp"

#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/sys/file.hpp"
#include "cell/session/file_operations.hpp"
#include "cell/walls/scope.hpp"

namespace agentbox::cell::session {

ProcessTree::ProcessTree(const Setting& setting, protocol::ChannelFromCell& host, StandardStreams streams,
                         const WorkerMain& worker_main, Mark mark)
    : program{setting, std::move(streams), worker_main, mark},
      observer{setting, host, std::move(program.listener), sys::Fd{}} {}

SessionContext::SessionContext(Setting& setting, protocol::ChannelFromCell& host, protocol::Start start,
                               WorkerMain warm_python)
    : setting{setting},
      watchdog{setting.plan, setting.retained.proc.get(), *setting.memory, setting.folder.path()},
      host_{host},
      start_{std::move(start)},
      kernel_{std::exchange(start_.kernel, {})},
      warm_python_{std::move(warm_python)},
      name_server_{std::move(setting.retained.name_server),
                   [this](const std::string& name) { return note_lookup(name); }} {}

void SessionContext::watch(sys::PollSet& events) {
    tidy();
    if (setting.retained.provisions) setting.retained.provisions->watch(events);
    name_server_.watch(events);
    for (const auto& family : families_) {
        family->program.watch(events);
        family->observer.watch(events);
    }
    events.watch(child_events_.get(), POLLIN, [this] { reap(WNOHANG); });
    for (auto& drain : drains) {
        events.watch(drain.get(), POLLIN, [&drain] {
            std::array<char, protocol::chunk_size> ignored;  // NOLINT(*-member-init)
            const auto count = ::read(drain.get(), ignored.data(), ignored.size());
            if (count == 0 || (count < 0 && errno != EAGAIN)) drain.close();
        });
    }
}

void SessionContext::tidy() {
    drains.remove_if([](const sys::Fd& drain) { return !drain; });
    families_.remove_if([](const auto& family) {
        const bool is_over = family.use_count() == 1 && family->status && !family->observer.is_listening();
        if (is_over) family->observer.finish();
        return is_over;
    });
}

void SessionContext::reap(int flags) {
    signalfd_siginfo event{};
    while (::read(child_events_.get(), &event, sizeof event) > 0) {
    }
    int status = 0;
    for (pid_t ended = 0; (ended = setting.signals->tracer.reap(status, flags)) > 0;) {
        for (const auto& family : families_) {
            if (!family->status && family->program.pid() == ended) family->status = status;
        }
    }
    if (interpreter_ && interpreter_->status) {
        interpreter_.reset();
        lost_state_ = true;
    }
}

/// A query does not say who sent it, so it is put down to the last family that was seen to send anything.
bool SessionContext::note_lookup(const std::string& name) {
    const auto sender = std::ranges::max_element(
        families_, {}, [](const auto& family) { return family->observer.last_sent(); });
    return sender == families_.end() || (*sender)->observer.note_lookup(name);
}

std::shared_ptr<ProcessTree> SessionContext::start_family(protocol::ChannelFromCell& step,
                                                          const protocol::Start& start,
                                                          StandardStreams streams, Mark mark) {
    WorkerMain worker_main;
    if (start.action == protocol::Action::session) worker_main = warm_python_;
    if (start.action >= protocol::Action::read_file) worker_main = run_errand;
    auto family = families_.emplace_back(
        std::make_shared<ProcessTree>(setting, host_, std::move(streams), worker_main, mark));
    family->program.start(start);
    family->observer.report_to(step);
    return family;
}

std::shared_ptr<ProcessTree> SessionContext::engage_interpreter(protocol::ChannelFromCell& step,
                                                                StandardStreams streams, sys::Fd side,
                                                                Mark mark) {
    if (interpreter_) {
        interpreter_->observer.finish();
        interpreter_->observer.report_to(step);
        try_mark(interpreter_->program.pid(), mark);
    } else {
        auto [ours, theirs] = sys::make_socket_pair();
        sys::write_all(ours.get(), kernel_);
        sys::set_nonblocking(ours.get());
        to_interpreter_ = {std::move(ours), protocol::Peer::hostile};
        interpreter_ = start_family(
            step, start_,
            {std::move(theirs), sys::duplicate(streams[1].get()), sys::duplicate(streams[2].get())}, mark);
    }
    to_interpreter_.post({}, protocol::descriptor_list(std::move(streams[0]), std::move(streams[1]),
                                                       std::move(streams[2]), std::move(side)));
    to_interpreter_.flush();
    return interpreter_;
}

bool SessionContext::take_lost_state() {
    return std::exchange(lost_state_, false);
}

void SessionContext::adopt(ProcessTree& family) {
    name_server_.drain();
    family.observer.finish();
    family.observer.report_to(host_);
}

void SessionContext::kill_everyone() {
    kill_all_others();
    reap(0);
}

void SessionContext::finish() {
    name_server_.drain();
    for (const auto& family : families_) family->observer.finish();
}

bool SessionContext::must_stop() const {
    return std::ranges::any_of(families_, [](const auto& family) { return family->observer.must_stop(); });
}

protocol::Exit SessionContext::usage() const {
    protocol::Exit exit{.cpu_nanoseconds = watchdog.cpu_nanoseconds(), .peak_memory = watchdog.peak_memory()};
    add_usage(exit);
    return exit;
}

}  // namespace agentbox::cell::session
