#include "engine/occupant.hpp"

#include <algorithm>

#include "egress/rules/rulebook.hpp"
#include "policy/network.hpp"
#include "policy/wording.hpp"
#include "sys/check.hpp"
#include "sys/path.hpp"

namespace agentbox::engine {
namespace {

using protocol::Action;

constexpr auto time_to_close = std::chrono::seconds{2};

const char* name_of(Action action) {
    constexpr std::array names{"read_file", "write_file", "list_files", "remove", "remove"};
    return names.at(static_cast<std::size_t>(action) - static_cast<std::size_t>(Action::read_file));
}

}  // namespace

Occupant::Occupant(std::shared_ptr<Engine> engine, SessionOptions options,
                   std::shared_ptr<changes::Baseline> baseline, std::shared_ptr<const Egress> egress)
    : engine_{std::move(engine)},
      options_{std::move(options)},
      tool_names_{checked_names(options_.tools)},
      tools_{std::make_shared<Tools>(options_.tools)},
      own_job_{.env = options_.env,
               .read = options_.read,
               .keep_input_open = true,
               .on_violation = options_.on_violation,
               .agent = options_.agent,
               .tenant = options_.tenant,
               .task = options_.task,
               .overlay = options_.overlay},
      baseline_{std::move(baseline)},
      egress_{std::move(egress)},
      own_{open()} {
    try {
        Job job;
        Task task = empty_step(job);
        submit(std::move(task), std::move(job), nullptr, {.is_recorded = false}).call.wait();
    } catch (const Error&) {
        own_.call.cancel();
        own_.call.wait();  // It throws the reason, if the cell could not be built.
        throw;
    }
}

Engine::Submitted Occupant::open() {
    Task task = engine_->planner().prepare_session(own_job_, engine_->preloaded());
    options_.overlay = own_job_.overlay =
        task.steps.front().cell.overlay;  // So that a branch finds it from any folder.
    if (!baseline_ && !options_.overlay.empty())
        baseline_ = std::make_shared<changes::Baseline>(options_.overlay, engine_->planner().plan().hide);
    if (!egress_) egress_ = engine_->egress_for(own_job_);
    task.egress = egress_;
    task.occupancy = occupancy_ = std::make_shared<Occupancy>(task.limits);
    return engine_->submit(std::move(task), own_job_, nullptr, {.action = "session"});
}

void Occupant::check_open() {
    if (!engine_->in_own_process())
        throw PolicyError{"this session belongs to the process from before the fork; open another"};
    if (const std::unique_lock lock{own_mutex_, std::try_to_lock}; lock && !last_result_)
        own_.call.wait_for(Duration::zero());
    occupancy_->throw_if_closed();
}

Engine::Submitted Occupant::submit(Task task, Job job, std::shared_ptr<Lane> lane, Engine::Extras extras) {
    check_open();
    if (job.agent.empty()) job.agent = options_.agent;
    if (job.tenant.empty()) job.tenant = options_.tenant;
    if (job.task.empty()) job.task = options_.task;
    job.on_violation = both(std::move(job.on_violation), options_.on_violation);
    task.occupancy = occupancy_;
    task.egress = egress_;
    extras.session = own_.id;
    return engine_->submit(std::move(task), std::move(job), std::move(lane), extras);
}

Task Occupant::empty_step(Job& job) const {
    return engine_->planner().prepare_errand(job, Action::nothing);
}

Call Occupant::start(Job job) {
    Task task = engine_->planner().prepare_step(job, own_job_, tool_names_);
    if (task.steps.front().start.action != Action::python)
        return submit(std::move(task), std::move(job), nullptr, {}).call;
    const auto answer = [tools = tools_, engine = engine_](std::string_view call, Trail* trail) {
        return answer_tool_call(*tools, call, engine->recorder(), trail);
    };
    return submit(std::move(task), std::move(job), occupancy_->interpreter, {.on_tool_call = answer}).call;
}

std::shared_ptr<Call> Occupant::spawn(Job job) {
    job.keep_input_open = true;
    if (!job.timeout) job.timeout = bounds::time;
    Task task = engine_->planner().prepare_step(job, own_job_, {});
    if (task.steps.front().start.action == Action::python)
        throw PolicyError{R"(spawn takes a command, such as ["python3", "server.py"])"};
    auto submitted = submit(std::move(task), std::move(job), nullptr, {});
    const std::lock_guard lock{spawned_mutex_};
    spawned_.remove_if([](const auto& each) { return each.second->has_ended(); });
    return spawned_.emplace_back(std::make_shared<Call>(std::move(submitted.call)), submitted.exchange).first;
}

std::string Occupant::run_errand(Action action, const std::string& path, std::string input) {
    Job job{.argv = {path}, .input = std::move(input)};
    Task task = engine_->planner().prepare_errand(job, action);
    Result result = submit(std::move(task), std::move(job), nullptr, {.action = name_of(action)}).call.wait();
    if (result.ok()) return std::move(result.out);
    if (result.outcome == Outcome::cancelled) occupancy_->throw_if_closed();
    const int other = result.outcome == Outcome::out_of_memory ? ENOMEM : EIO;
    const int number = result.exit_code.value_or(
        result.start_errno.value_or(result.outcome == Outcome::timeout ? ETIMEDOUT : other));
    throw FileError{number,
                    sys::format("{} {}: {}", name_of(action), policy::quoted(path), sys::error_text(number))};
}

void Occupant::note(const std::string& action, std::vector<std::string> details) {
    Job job{.argv = std::move(details)};
    Task task = empty_step(job);
    submit(std::move(task), std::move(job), nullptr, {.action = action}).call.wait();
}

void Occupant::tighten(const std::vector<NetworkRule>& rules) {
    const std::lock_guard lock{tightenings_mutex_};
    egress::Rulebook in_force{engine_->planner().policy().network.allow};
    for (const auto& earlier : tightenings_) in_force.tighten(earlier);
    Job job;
    policy::at_place("tighten", [&] {
        egress::check_rules(rules);
        for (const auto& rule : rules) {
            if (!in_force.overlaps(rule))
                throw PolicyError{
                    sys::format("{} is not allowed now, and a session's network can only narrow",
                                policy::quoted(rule.host))};
            job.argv.push_back(policy::to_toml(rule));
        }
    });
    Task task = empty_step(job);
    task.tightening = protocol::Rules::from(rules);
    if (!submit(std::move(task), std::move(job), nullptr, {.action = "tighten"}).call.wait().ok())
        occupancy_->throw_if_closed();
    tightenings_.push_back(rules);
}

changes::Tree Occupant::collect(const std::string& place, bool stays_inside) {
    Job job{.argv = {place}};
    Task task = empty_step(job);
    task.stays_inside = stays_inside;
    task.steps.front().start.collect = place;
    task.steps.front().start.harvest = protocol::Harvest::everything;
    const auto tree = task.tree = std::make_shared<changes::Tree>();
    if (!submit(std::move(task), std::move(job), nullptr, {.action = "collect"}).call.wait().ok())
        throw PolicyError{"the session was closed while its files were being read"};
    return std::move(*tree);
}

Changes Occupant::changes() {
    if (!baseline_)
        throw PolicyError{"this session has no overlay, so there is no folder to compare it with"};
    return baseline_->compare(collect(layout::workspace));
}

std::unique_ptr<Occupant> Occupant::branch() {
    Job job;
    Task task = empty_step(job);
    task.steps.front().start.harvest = protocol::Harvest::absorb;
    for (const char* place : layout::scratch) {
        auto [entries, omitted] = collect(place, true);
        for (const auto& [name, reason] : omitted) {
            if (reason != "not a regular file")
                throw PolicyError{sys::format("cannot branch: {} cannot be copied: {}",
                                              policy::quoted(sys::join(place, name)), reason)};
        }
        for (auto& [name, entry] : entries) {
            entry.node.modified = entry.node.modified.value_or(0);
            task.nodes.emplace(sys::join(place, name), std::move(entry));
        }
    }
    auto other =
        std::make_unique<Occupant>(engine_, options_, baseline_ ? baseline_->branch() : nullptr, egress_);
    std::unique_lock lock{tightenings_mutex_};
    const auto tightenings = tightenings_;
    lock.unlock();
    for (const auto& rules : tightenings) other->tighten(rules);
    job.argv = {own_.id};
    other->submit(std::move(task), std::move(job), nullptr, {.action = "branch"}).call.wait().check();
    return other;
}

Result Occupant::close() {
    if (!engine_->in_own_process()) return cancelled_result();
    const std::lock_guard lock{own_mutex_};
    if (!last_result_) {
        own_.call.close_input();
        if (!own_.call.wait_for(time_to_close)) own_.call.cancel();
        last_result_ = cancelled_result();
        last_result_ = own_.call.wait();
    }
    return last_result_.value_or(Result{});
}

}  // namespace agentbox::engine
