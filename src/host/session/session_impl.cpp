#include "host/session/session_impl.hpp"

#include <algorithm>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "host/local/overlay.hpp"
#include "model/egress/rulebook.hpp"
#include "model/policy/write.hpp"

namespace agentbox::host {
namespace {

using protocol::Action;

constexpr auto time_to_close = std::chrono::seconds{2};

/// The names under which steps keep their source, for git to ignore. Each has a tag of 16 digits.
constexpr const char* step_sources = "/[Mm]ain_????????????????*";

/// Without looking at any link.
std::string name_in_workspace(const std::string& path) {
    const auto whole = (std::filesystem::path{layout::workspace} / path / "").lexically_normal();
    return whole.parent_path().lexically_relative(layout::workspace);
}

}  // namespace

SessionImpl::SessionImpl(std::shared_ptr<Engine> engine, SessionOptions options, const SessionImpl* trunk)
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
               .overlay = options_.overlay,
               .agent_version = options_.agent_version,
               .tool = options_.tool},
      standing_{trunk != nullptr ? trunk->standing_ : engine_->admission().standing_of(own_job_)},
      realm_{trunk != nullptr ? trunk->realm_ : engine_->realm_for(own_job_, standing_)},
      baseline_{trunk != nullptr && trunk->baseline_ ? trunk->baseline_->branch() : nullptr},
      egress_{trunk != nullptr ? trunk->egress_ : nullptr},
      own_{open(trunk)} {
    try {
        Job job;
        Task task = empty_step(job);
        if (baseline_ && trunk == nullptr) {
            task.nodes = baseline_->first_files();
            task.steps.front().start.collect_mode = protocol::CollectMode::mark_unchanged;
        }
        first_step_ = std::make_unique<Call>(
            submit(std::move(task), std::move(job), nullptr, {.is_recorded = false}).call);
    } catch (const Error&) {
        throw_why_not_opened();
    }
}

void SessionImpl::finish_opening() {
    try {
        if (first_step().wait().outcome == Outcome::cancelled)
            throw PolicyError{"the session was cancelled before it opened"};
    } catch (const Error&) {
        throw_why_not_opened();
    }
    if (const auto take_over = std::exchange(take_over_from_trunk_, nullptr)) take_over();
}

/// While an error of the first step is being handled.
void SessionImpl::throw_why_not_opened() {
    own_.call.cancel();
    own_.call.wait();  // It throws the reason, if the cell could not be built.
    throw;
}

void SessionImpl::cancel() {
    own_.call.cancel();
    first_step().cancel();
}

Engine::Submitted SessionImpl::open(const SessionImpl* trunk) {
    if (standing_ == Standing::quarantined)
        throw PolicyError{sys::format("the session was not opened: {}", quarantine_notice)};
    Task task = realm_->tasks().prepare_session(own_job_, realm_->preloaded(), tool_names_);
    if (task.remote && trunk != nullptr) task.remote = {"branch", "", trunk->occupancy_->remote_name()};
    options_.overlay = own_job_.overlay =
        task.steps.front().cell.overlay;  // So that a branch finds it from any folder.
    if (!baseline_ && !options_.overlay.empty())
        baseline_ = std::make_shared<overlay::Baseline>(options_.overlay, planner()->plan().hide,
                                                        task.limits.disk, step_sources);
    if (baseline_) task.tree = last_tree_ = std::make_shared<overlay::Tree>();
    if (!egress_) egress_ = realm_->egress_for(own_job_);
    task.realm = realm_;
    task.screening.standing = standing_;
    task.egress = egress_;
    task.occupancy = occupancy_ = std::make_shared<SessionState>(task.limits, baseline_ != nullptr);
    return engine_->submit(std::move(task), own_job_, nullptr, {.action = "session"});
}

void SessionImpl::check_open() {
    if (!engine_->in_own_process())
        throw PolicyError{"this session belongs to the process from before the fork; open another"};
    if (const std::unique_lock lock{own_mutex_, std::try_to_lock}; lock && !last_result_)
        own_.call.wait_for(Duration::zero());
    occupancy_->throw_if_closed();
}

void SessionImpl::take_names(Job& job) const {
    const Policy& ceiling = engine_->ceiling();
    const bool has_standing = ceiling.provisional.store.has_value();
    for (const auto& [field, name, is_fixed] :
         {std::tuple{"agent", &Job::agent, has_standing},
          {"agent_version", &Job::agent_version, has_standing},
          {"tenant", &Job::tenant, has_standing || !ceiling.tenants.empty()},
          {"task", &Job::task, false},
          {"tool", &Job::tool, true}}) {
        if ((job.*name).empty()) job.*name = own_job_.*name;
        if (is_fixed && job.*name != own_job_.*name)
            throw PolicyError{
                sys::format("{}: it decides the session's policy, so a step cannot name another", field)};
    }
}

Task SessionImpl::prepare_step(Job& job, const std::vector<std::string>& tools, bool is_background) {
    check_open();
    take_names(job);
    if (!job.read.empty() || !job.overlay.empty())
        throw PolicyError{"a session's read and overlay are given when it is opened, and not to a step"};
    Admission& admission = engine_->admission();
    admission.hold_within(job, realm_->policy, standing_);
    if (is_background && !job.timeout && planner() != nullptr) job.timeout = bounds::time;
    Task task = realm_->tasks().prepare_step(job, own_job_, tools);
    if (is_background && task.remote) task.remote->action = "spawn";
    const auto standing = admission.standing_of(job);
    const bool has_fallen = standing != standing_ && standing != Standing::trusted;
    job.read = own_job_.read;  // For the scan, which judges paths by them.
    task.screening = admission.screen(job, realm_->policy, has_fallen ? Standing::quarantined : standing);
    job.read.clear();
    task.screening.standing = standing;
    if (has_fallen && standing == Standing::provisional)
        task.screening.refusal = "its agent has been demoted since the session was opened; open another";
    // Its files can still be fetched, but what runs in the background loses its way out.
    if (has_fallen && !realm_->policy.network.allow.empty() && !is_cut_off_.exchange(true)) tighten({});
    return task;
}

Engine::Submitted SessionImpl::submit(Task task, Job job, std::shared_ptr<Lane> lane, Engine::Extras extras) {
    check_open();
    take_names(job);
    if (const std::lock_guard lock{credentials_mutex_};
        !credentials_.empty() || !task.screening.credentials.empty()) {
        for (const auto& value : task.screening.credentials) {
            if (credentials_.size() <= scanning::most_credentials &&
                std::ranges::count(credentials_, value) == 0)
                credentials_.push_back(value);
        }
        task.screening.credentials = credentials_;
    }
    task.realm = realm_;
    job.on_violation = both(std::move(job.on_violation), options_.on_violation);
    task.occupancy = occupancy_;
    task.egress = egress_;
    extras.session = own_.id;
    return engine_->submit(std::move(task), std::move(job), std::move(lane), extras);
}

Task SessionImpl::empty_step(Job& job) const {
    return realm_->tasks().prepare_errand(job, Action::nothing, bounds::input);
}

void SessionImpl::pass_on_changes(const std::shared_ptr<CallChannel>& step, Reader reader) {
    // The list holds its steps until they end, so they must not hold it.
    step->on_result(
        [list = std::weak_ptr{unreported_}, baseline = baseline_, step = step.get(), reader](Result& result) {
            const auto unreported = list.lock();
            if (unreported && reader == Reader::library) return unreported->keep(*step, result);
            if (unreported) unreported->report_with(*step, result);
            if (baseline) baseline->name_deleted_files(result);
        });
    unreported_->expect(step);
}

/// What an earlier step did to these files is out of date.
void SessionImpl::forget_changes(Action action, const std::string& path, std::string_view printed) {
    if (action == Action::finish_restore) {
        unreported_->forget(path);
        for (const auto name : sys::split(printed, {"\0", 1})) unreported_->forget(std::string{name});
    } else if (action == Action::write_file || action == Action::remove || action == Action::remove_tree) {
        unreported_->forget(name_in_workspace(path));
    }
}

Call SessionImpl::start(Job job, Reader reader) {
    Task task = prepare_step(job, tool_names_, false);
    std::shared_ptr<Lane> lane;
    Engine::Extras extras;
    if (task.steps.front().start.action == Action::python) {
        lane = occupancy_->interpreter;
        extras.on_tool_call = [tools = tools_, engine = engine_](std::string_view call,
                                                                 AuditRecordBuilder* trail) {
            return answer_tool_call(*tools, call, engine->recorder(), trail);
        };
    }
    auto submitted = submit(std::move(task), std::move(job), std::move(lane), std::move(extras));
    pass_on_changes(submitted.exchange, reader);
    return std::move(submitted.call);
}

std::shared_ptr<Call> SessionImpl::spawn(Job job) {
    job.keep_input_open = true;
    Task task = prepare_step(job, {}, true);
    if (task.steps.front().start.action == Action::python)
        throw PolicyError{R"(spawn takes a command, such as ["python3", "server.py"])"};
    auto submitted = submit(std::move(task), std::move(job), nullptr, {});
    pass_on_changes(submitted.exchange, Reader::caller);
    const std::lock_guard lock{spawned_mutex_};
    spawned_.remove_if([](const auto& each) { return each.second->has_ended(); });
    return spawned_.emplace_back(std::make_shared<Call>(std::move(submitted.call)), submitted.exchange).first;
}

/// Reading a file, editing it and writing it back would put the mask in place of the text.
void SessionImpl::refuse_to_write_back_masks(const std::string& path, std::string_view bytes) {
    const std::lock_guard lock{masked_reads_mutex_};
    if (masked_reads_.contains(name_in_workspace(path)) && bytes.find("****") != std::string_view::npos)
        throw FileError{
            EPERM,
            sys::format(
                "write_file {}: part of it was masked with * when it was read, and that would be written in "
                "place of the text; edit it with a command",
                sys::quoted(path))};
}

std::string SessionImpl::run_errand(Action action, const std::string& path, std::string input,
                                    ByteSize most) {
    if (action == Action::write_file) refuse_to_write_back_masks(path, input);
    Job job{.argv = {path}, .input = std::move(input)};
    Task task = realm_->tasks().prepare_errand(job, action, most);
    Result result = submit(std::move(task), std::move(job), nullptr, {.action = name_of(action)}).call.wait();
    if (result.ok()) {
        forget_changes(action, path, result.out);
        const std::lock_guard lock{masked_reads_mutex_};
        if (action != Action::list_folder) masked_reads_.erase(name_in_workspace(path));
        if (action == Action::read_file && result.output_masked)
            masked_reads_.insert(name_in_workspace(path));
        return std::move(result.out);
    }
    if (result.outcome == Outcome::cancelled) occupancy_->throw_if_closed();
    const int other = result.outcome == Outcome::out_of_memory ? ENOMEM : EIO;
    const int number = result.exit_code.value_or(
        result.start_errno.value_or(result.outcome == Outcome::timeout ? ETIMEDOUT : other));
    if (action == Action::finish_restore)  // It works on many paths, and says which one failed.
        throw FileError{number,
                        result.err.empty() ? sys::error_text(number) : printable(result.err.substr(0, 500))};
    throw FileError{number,
                    sys::format("{} {}: {}", name_of(action), sys::quoted(path), sys::error_text(number))};
}

void SessionImpl::note(const std::string& action, std::vector<std::string> details) {
    Job job{.argv = std::move(details)};
    Task task = empty_step(job);
    submit(std::move(task), std::move(job), nullptr, {.action = action}).call.wait();
}

void SessionImpl::tighten(const std::vector<NetworkRule>& rules) {
    const std::lock_guard lock{tightenings_mutex_};
    egress::Rulebook in_force{realm_->policy.network.allow};
    for (const auto& earlier : tightenings_) in_force.tighten(earlier);
    Job job;
    sys::at_place("tighten", [&] {
        egress::check_rules(rules);
        for (const auto& rule : rules) {
            if (!in_force.overlaps(rule))
                throw PolicyError{
                    sys::format("{} is not allowed now, and a session's network can only narrow",
                                sys::quoted(rule.host))};
            job.argv.push_back(policy::to_toml(rule));
        }
    });
    Task task = empty_step(job);
    task.tightening = protocol::Rules::from(rules);
    if (task.remote) task.remote->action = "tighten";
    if (!submit(std::move(task), std::move(job), nullptr, {.action = "tighten"}).call.wait().ok())
        occupancy_->throw_if_closed();
    tightenings_.push_back(rules);
}

overlay::Tree SessionImpl::collect(const std::string& place, bool stays_inside) {
    Job job{.argv = {place}};
    Task task = empty_step(job);
    task.stays_inside = stays_inside;
    task.steps.front().start.collect = place;
    task.steps.front().start.collect_mode = protocol::CollectMode::everything;
    const auto tree = task.tree = std::make_shared<overlay::Tree>();
    if (!submit(std::move(task), std::move(job), nullptr, {.action = "collect"}).call.wait().ok())
        throw PolicyError{"the session was closed while its files were being read"};
    return std::move(*tree);
}

Changes SessionImpl::changes() {
    if (!baseline_)
        throw PolicyError{"this session has no overlay, so there is no folder to compare it with"};
    try {
        return baseline_->compare(collect(layout::workspace));
    } catch (const PolicyError&) {
        if (!engine_->in_own_process() || !occupancy_->returns_files()) throw;
        await_end();
        if (!occupancy_->returns_files()) throw;
        return baseline_->compare(*last_tree_);
    }
}

std::unique_ptr<SessionImpl> SessionImpl::branch() {
    Job job;
    Task task = empty_step(job);
    task.steps.front().start.collect_mode = protocol::CollectMode::mark_unchanged;
    for (const char* place : layout::scratch) {
        if (task.remote) break;  // The server copies the files, and the rules below.
        auto [entries, omitted] = collect(place, true);
        for (const auto& [name, reason] : omitted) {
            if (reason != not_a_regular_file)
                throw PolicyError{sys::format("cannot branch: {} cannot be copied: {}",
                                              sys::quoted(sys::join(place, name)), reason)};
        }
        for (auto& [name, entry] : entries) {
            entry.node.modified = entry.node.modified.value_or(0);
            task.nodes.emplace(sys::join(place, name), std::move(entry));
        }
    }
    auto other = std::make_unique<SessionImpl>(engine_, options_, this);
    other->credentials_ = [this] {
        const std::lock_guard held{credentials_mutex_};
        return credentials_;
    }();
    std::unique_lock lock{tightenings_mutex_};
    const auto tightenings = tightenings_;
    lock.unlock();
    job.argv = {own_.id};
    other->take_over_from_trunk_ = [branch = other.get(), tightenings, job,
                                    task = std::make_shared<Task>(std::move(task))] {
        if (task->remote) {
            branch->tightenings_ = tightenings;
        } else {
            for (const auto& rules : tightenings) branch->tighten(rules);
        }
        branch->submit(std::move(*task), job, nullptr, {.action = "branch"}).call.wait().check();
    };
    return other;
}

void SessionImpl::await_end() {
    const std::lock_guard lock{own_mutex_};
    if (last_result_) return;
    own_.call.close_input();
    // A session that has ended by itself may still be sending its files.
    if (!own_.call.wait_for(time_to_close) && !occupancy_->returns_files()) own_.call.cancel();
    last_result_ = cancelled_result();
    last_result_ = own_.call.wait();
}

Result SessionImpl::close() {
    if (!engine_->in_own_process()) return cancelled_result();
    await_end();
    const std::lock_guard lock{own_mutex_};
    Result result = last_result_.value_or(Result{});
    if (!baseline_) return result;
    if (occupancy_->returns_files() && baseline_->can_compare())
        set_changes(result, baseline_->compare(*last_tree_));
    baseline_->close_folder();
    return result;
}

}  // namespace agentbox::host
