#include "host/scheduler/scheduler.hpp"

#include <sys/resource.h>

#include <algorithm>

#include <limits>
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/thread.hpp"
#include "host/local/overlay.hpp"

namespace agentbox::host {
namespace {

/// A running call takes one of the host's descriptors, and more with a gate. Most are left to the host.
std::size_t cells_that_fit(const Policy& policy) {
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    return std::max<std::size_t>(descriptors.rlim_cur / (policy.network.allow.empty() ? 2 : 8), 1);
}

/// A tool's paths were resolved when they were granted. One that has since become a link could lead anywhere.
void check_unmoved(const Task& task) {
    const auto check = [&](const std::string& path) {
        if (std::ranges::count(task.realm->policy.filesystem.read, std::filesystem::path{path},
                               &ReadPath::host) == 0)
            throw PolicyError{"read: one of the tool's paths has just changed; try again"};
    };
    for (const auto& step : task.steps) {
        for (const auto& input : step.cell.inputs) check(input.from);
        if (!step.cell.overlay.empty()) check(step.cell.overlay);
    }
}

Result blocked_result(const Task& task, CallChannel& exchange) {
    Result result{.outcome = Outcome::blocked,
                  .err = sys::format("agentbox: the code was not run: {}\n", task.screening.refusal)};
    if (task.expected) result.passed = false;
    if (task.streamed[1]) exchange.deliver(CallChannel::Chunk{CallChannel::Chunk::err, result.err});
    return result;
}

}  // namespace

ViolationCallback both(ViolationCallback first, const ViolationCallback& second) {
    if (!first) return second;
    if (!second) return first;
    return [first = std::move(first), second](const Violation& violation) {
        first(violation);
        second(violation);
    };
}

Engine::Engine(const Policy& policy, const std::shared_ptr<const TaskMaker>& maker, const Options& options,
               const ToolRegistry& manifests)
    : ceiling_{policy},
      options_{options},
      recorder_{Recorder::for_options(policy, options)},
      admission_{policy, options, manifests, recorder_ ? recorder_->store() : nullptr},
      most_active_{std::min(options.max_cells, cells_that_fit(policy))},
      own_realm_{std::make_shared<Realm>(policy::for_risk(policy), std::nullopt, nullptr)} {
    own_realm_->open(ceiling_, options_, maker);
    if (own_realm_->policy.scan.mode != Scan::Mode::off) admission_.reader();
    thread_ = sys::thread_without_signals([this] { loop(); });
}

std::shared_ptr<Realm> Engine::realm_for(Job& job, std::optional<Standing> standing) {
    auto policy = admission_.policy_for(job, standing);
    if (!policy) return own_realm_;
    admission_.hold_within(job, *policy, standing);
    // Only the ceiling knows of all the secrets' files.
    if (const auto* planner = own_realm_->planner();
        planner != nullptr && !(job.read.empty() && job.overlay.empty())) {
        static_cast<void>(planner->inputs_with(job.read));
        static_cast<void>(planner->checked_overlay(job.overlay));
    }
    auto realm = other_realms_.find(std::move(*policy),
                                    ceiling_.tenants.empty() ? std::nullopt : std::optional{job.tenant});
    sys::as_host_error([&] { realm->open(ceiling_, options_); });
    return realm;
}

Call Engine::start(Job job, std::shared_ptr<Lane> lane) {
    const auto standing = admission_.standing_of(job);
    const auto realm = realm_for(job, standing);
    Task task = realm->tasks().prepare(job, realm->preloaded());
    task.realm = realm;
    task.screening = admission_.screen(job, realm->policy, standing);
    if (task.screening.refusal.empty()) {
        task.egress = realm->egress_for(job);
        if (lane) lane->share_compilation(task);
    }
    return submit(std::move(task), std::move(job), std::move(lane), {}).call;
}

Engine::Submitted Engine::submit(Task task, Job job, std::shared_ptr<Lane> lane, const Extras& extras) {
    if (!job.tool.empty()) check_unmoved(task);
    const auto trail = recorder_ && extras.is_recorded
                           ? recorder_->begin(job, task, extras.action, extras.session)
                           : nullptr;
    auto on_violation = both(std::move(job.on_violation), options_.on_violation);
    const bool is_blocked = !task.screening.refusal.empty();
    auto exchange = std::make_shared<CallChannel>(wakeup_, std::move(job.input), job.keep_input_open,
                                                  job.terminal.has_value());
    if (task.tree && !task.occupancy && !is_blocked)
        exchange->on_result(completion_for_overlay(task, task.realm->planner()->plan().hide));
    exchange->count_bytes(task.source.size() + (task.expected ? task.expected->size() : 0) +
                          bytes_of(task.files));
    if (trail && recorder_->has_log())
        exchange->copy_input_to([trail](auto bytes) { trail->add_input(bytes); });
    ViolationCollector witness{exchange, on_violation != nullptr, trail ? recorder_.get() : nullptr, trail};
    witness.attach(std::move(task.screening.scan));
    std::unique_lock lock{mutex_};
    if (closing_) {
        lock.unlock();
        witness.finish(cancelled_result());
        sys::throw_closed();
    }
    if (is_blocked) {
        lock.unlock();
        exchange->admit();  // So that a cancellation cannot answer before the record is made.
        witness.finish(blocked_result(task, *exchange));
    } else {
        arrived_.emplace_back(std::move(task), exchange, std::move(lane), std::move(witness));
        lock.unlock();
    }
    wakeup_->notify();
    OutputCallback on_tool_call;
    if (extras.on_tool_call)
        on_tool_call = [answer = extras.on_tool_call, exchange, trail](std::string_view call) {
            exchange->reply(answer(call, trail.get()));
        };
    return {{exchange, std::move(job.on_stdout), std::move(job.on_stderr), std::move(on_violation),
             std::move(on_tool_call)},
            exchange,
            trail ? trail->call() : ""};
}

void Engine::close() {
    {
        const std::lock_guard lock{mutex_};
        closing_ = true;
    }
    wakeup_->notify();
    admission_.close();
    std::call_once(joined_, [this] { thread_.join(); });
}

void Engine::loop() {
    ::pthread_setname_np(::pthread_self(), "agentbox");
    for (bool open = true; open;) {
        try {
            open = turn();
        } catch (
            const std::exception& error) {  // The host is out of memory or the like. Later calls may work.
            end_all(std::make_exception_ptr(HostError{error.what()}));
            std::this_thread::sleep_for(std::chrono::milliseconds{10});
        }
    }
    own_realm_->shut();
    other_realms_.shut();
    if (recorder_) recorder_->close();
}

bool Engine::turn() {
    bool closing = false;
    {
        const std::lock_guard lock{mutex_};
        while (!arrived_.empty()) {
            auto& waiting = arrived_.front().is_step() ? waiting_steps_ : waiting_;
            waiting.splice(waiting.end(), arrived_, arrived_.begin());
        }
        closing = closing_;
    }
    if (closing) {  // As any cancellation, so that output and files are kept.
        for (const auto* list : {&waiting_, &waiting_steps_, &active_}) {
            for (const Activity& activity : *list) activity.exchange().cancel();
        }
    }
    admit();
    do {  // NOLINT(*-avoid-do-while)
        active_.remove_if([](Activity& activity) { return activity.advance(); });
    } while (admit());
    if (closing && active_.empty()) return false;

    sys::PollSet events;
    for (Activity& activity : active_) activity.watch(events);
    own_realm_->watch(events);
    other_realms_.watch(events);
    events.watch(wakeup_->fd(), POLLIN, [this] { wakeup_->clear(); });
    events.wait();
    return true;
}

bool Engine::admit() {
    const auto steps =
        static_cast<std::size_t>(waiting_.empty() ? 0 : std::ranges::count_if(active_, &Activity::is_step));
    const bool any = admit(waiting_, most_active_ + steps);
    return admit(waiting_steps_, std::numeric_limits<std::size_t>::max()) || any;
}

bool Engine::admit(std::list<Activity>& waiting, std::size_t most_active) {
    bool any = false;
    for (auto next = waiting.begin(); next != waiting.end() && active_.size() < most_active;) {
        const auto activity = next++;
        if (!activity->may_begin()) continue;
        if (!activity->exchange().admit()) {
            activity->finish(cancelled_result());  // Its caller has been answered, but not the log.
            waiting.erase(activity);
            continue;
        }
        activity->begin();
        active_.splice(active_.end(), waiting, activity);
        any = true;
    }
    return any;
}

void Engine::end_all(const Ending& ending) {
    active_.splice(active_.end(), waiting_);
    active_.splice(active_.end(), waiting_steps_);
    for (Activity& activity : active_) {
        try {
            activity.finish(ending);
        } catch (const std::exception&) {  // Its caller must still be answered, and the host must live.
            activity.exchange().finish(ending);
        }
    }
    active_.clear();
}

}  // namespace agentbox::host
