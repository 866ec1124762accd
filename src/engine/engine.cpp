#include "engine/engine.hpp"

#include <sys/resource.h>

#include <algorithm>

#include <limits>
#include "engine/overlay.hpp"
#include "engine/quiet_thread.hpp"
#include "policy/network.hpp"

namespace agentbox::engine {
namespace {

using protocol::CellKind;

/// A running call takes one of the host's descriptors, and more with a gate. Most are left to the host.
std::size_t cells_that_fit(const Policy& policy) {
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    return std::max<std::size_t>(descriptors.rlim_cur / (policy.network.allow.empty() ? 2 : 8), 1);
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

Engine::Engine(const Policy& policy, const Planner& planner, const Options& options)
    : planner_{planner},
      on_violation_{options.on_violation},
      recorder_{Recorder::for_options(policy, options)},
      secrets_{policy.secrets, options.secrets},
      has_egress_{!policy.network.allow.empty() || !policy.secrets.empty() || policy.data_loss.redact},
      most_active_{std::min(options.max_cells, cells_that_fit(policy))},
      pool_{std::make_unique<CellPool>(planner.plan(), options.spare_cells)} {
    if (!policy.secrets.empty() || policy.data_loss.redact)
        redaction_ = std::make_unique<Redaction>(policy.data_loss);
    if (!policy.network.allow.empty()) proxy_ = std::make_unique<ProxyProcess>(policy::plan_proxy(policy));
    const auto inputs = planner.inputs_with({});
    const bool preloads = planner.plan().python.preloads;
    if (planner.has_warm_path() && inputs.empty()) pool_->expect(CellKind::python);
    build_first({preloads ? CellKind::python : CellKind::native, inputs});
    warnings_ = pool_->host().warnings;
    preloaded_ = pool_->preloaded();
    thread_ = thread_without_signals([this] { loop(); });
}

void Engine::build_first(protocol::CellSpec spec) {
    const auto claim = pool_->claim(std::move(spec));
    while (!claim->answered()) {
        sys::PollSet events;
        pool_->watch(events);
        events.wait();
    }
    claim->throw_if_failed();
    if (claim->spec.inputs.empty()) pool_->put_back(claim->spec.kind, std::move(claim->cell));
}

std::shared_ptr<const Egress> Engine::egress_for(const Job& job) const {
    if (!has_egress_) return nullptr;
    return std::make_shared<Egress>(Egress{proxy_.get(), redaction_.get(), secrets_.fetch(job)});
}

Call Engine::start(Job job, std::shared_ptr<Lane> lane) {
    Task task = planner_.prepare(job, preloaded_);
    task.egress = egress_for(job);
    if (lane) lane->share_compilation(task);
    return submit(std::move(task), std::move(job), std::move(lane), {}).call;
}

Engine::Submitted Engine::submit(Task task, Job job, std::shared_ptr<Lane> lane, const Extras& extras) {
    const auto trail = recorder_ && extras.is_recorded
                           ? recorder_->begin(job, task.files, extras.action, extras.session)
                           : nullptr;
    auto on_violation = both(std::move(job.on_violation), on_violation_);
    auto exchange = std::make_shared<Exchange>(doorbell_, std::move(job.input), job.keep_input_open,
                                               lane && !task.occupancy);
    if (task.tree && !task.occupancy) exchange->on_result(completion_for_overlay(task, planner_.plan().hide));
    exchange->count_bytes(task.source.size() + (task.expected ? task.expected->size() : 0) +
                          bytes_of(task.files));
    if (trail && recorder_->has_log())
        exchange->copy_input_to([trail](auto bytes) { trail->add_input(bytes); });
    Witness witness{exchange, on_violation != nullptr, trail ? recorder_.get() : nullptr, trail};
    std::unique_lock lock{mutex_};
    if (closing_) {
        lock.unlock();
        witness.finish(cancelled_result());
        throw PolicyError{"this Sandbox is closed; make a new one"};
    }
    arrived_.emplace_back(std::move(task), exchange, std::move(lane), std::move(witness));
    lock.unlock();
    doorbell_->ring();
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
    doorbell_->ring();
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
    pool_.reset();
    if (proxy_) proxy_->stop();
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
        active_.remove_if([this](Activity& activity) { return activity.advance(*pool_); });
    } while (admit());
    if (closing && active_.empty()) return false;

    sys::PollSet events;
    for (Activity& activity : active_) activity.watch(events);
    pool_->watch(events);
    if (proxy_) proxy_->watch(events);
    events.watch(doorbell_->fd(), POLLIN, [this] { doorbell_->answer(); });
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
    for (Activity& activity : active_) activity.finish(ending);
    active_.clear();
}

}  // namespace agentbox::engine
