#include "host/session/session_impl.hpp"

#include <algorithm>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"
#include "host/local/file_inbox.hpp"
#include "host/session/port_forwarder.hpp"
#include "model/egress/rule_set.hpp"
#include "model/policy/write.hpp"

namespace agentbox::host {
namespace {

using protocol::Action;

constexpr auto time_to_close = std::chrono::seconds{2};
constexpr auto time_to_write_back = std::chrono::minutes{30};

/// Marks this thread as being in one of a session's tools.
class RunningTool {
public:
    explicit RunningTool(const Tools& tools) : outer_{std::exchange(innermost, &tools)} {}
    ~RunningTool() { innermost = outer_; }
    AGENTBOX_IMMOVABLE(RunningTool);

    static inline thread_local const Tools* innermost =
        nullptr;  // NOLINT(*-avoid-non-const-global-variables)

private:
    const Tools* outer_;
};

Job job_for_session(const SessionOptions& options) {
    Job job{.env = options.env,
            .read = options.read,
            .keep_input_open = true,
            .on_violation = options.on_violation,
            .overlay = options.overlay,
            .user = options.user,
            .write = options.write};
    for (const auto& name : detail::job_names) job.*name.in_job = options.*name.in_session;
    return job;
}

bool decides_policy(const detail::JobName& name, const Policy& ceiling) {
    using Decides = detail::JobName::Decides;
    return name.is_tool() || (name.decides != Decides::nothing && ceiling.provisional.store) ||
           (name.decides == Decides::standing_and_quota && !ceiling.tenants.empty());
}

}  // namespace

void throw_file_error(Action action, const std::string& path, const Result& result) {
    const int other = result.outcome == Outcome::out_of_memory ? ENOMEM : EIO;
    const int number = result.exit_code.value_or(
        result.start_errno.value_or(result.outcome == Outcome::timeout ? ETIMEDOUT : other));
    // These actions work on many paths, and print which one failed.
    if (action == Action::finish_restore || is_tree_operation(action))
        throw FileError{number,
                        result.err.empty() ? sys::error_text(number) : printable(result.err.substr(0, 500))};
    throw FileError{number,
                    sys::format("{} {}: {}", name_of(action), sys::quoted(path), sys::error_text(number))};
}

/// The path relative to the workspace, without resolving links.
std::string SessionImpl::name_in_workspace(const std::string& path) const {
    const auto whole = (std::filesystem::path{state_->places.working_folder} / path / "").lexically_normal();
    return whole.parent_path().lexically_relative(workspace());
}

SessionImpl::SessionImpl(std::shared_ptr<Dispatcher> dispatcher, SessionOptions options,
                         const SessionImpl* trunk)
    : dispatcher_{std::move(dispatcher)},
      options_{std::move(options)},
      tools_{std::make_shared<Tools>(checked_tools(options_.tools))},
      own_job_{job_for_session(options_)},
      standing_{trunk != nullptr ? trunk->standing_ : dispatcher_->admission().standing_of(own_job_)},
      backend_{trunk != nullptr ? trunk->backend_ : dispatcher_->backend_for(own_job_, standing_)},
      own_{submit_own_call(trunk)} {
    try {
        StepRequest request = DoNothing{};
        if (baseline() != nullptr && trunk == nullptr)
            request = PutFiles{baseline()->first_files(workspace())};
        first_step_ = std::make_unique<Call>(submit(prepare({}, std::move(request), std::nullopt)).call);
    } catch (const Error&) {
        throw_why_not_opened();
    }
}

Submitted SessionImpl::submit_own_call(const SessionImpl* trunk) {
    if (standing_ == Standing::quarantined)
        throw PolicyError{sys::format("the session was not opened: {}", quarantine_notice)};
    std::vector<std::string> tool_names;
    for (const auto& [name, tool] : *tools_) tool_names.push_back(name);
    auto [state, own_call] = trunk != nullptr ? trunk->state_->prepare_branch(own_job_)
                                              : backend_->backend().prepare_session(own_job_, tool_names);
    state_ = std::move(state);
    options_.overlay = own_job_.overlay;  // Now absolute, so a branch finds it from any current folder.
    return dispatcher_->submit(
        {own_job_, backend_, std::move(own_call), {.standing = standing_}, RecordLabel{"session"}});
}

void SessionImpl::finish_opening() {
    try {
        if (first_step().wait().outcome == Outcome::cancelled)
            throw PolicyError{"the session was cancelled before it opened"};
    } catch (const Error&) {
        throw_why_not_opened();
    }
    if (const auto copy = std::exchange(copy_from_trunk_, nullptr)) copy(*this);
}

/// Call this while handling the first step's exception. The session's own call may have a better
/// reason.
void SessionImpl::throw_why_not_opened() {
    own_.call.cancel();
    own_.call.wait();  // This throws if the cell could not be built.
    throw;
}

void SessionImpl::cancel() {
    own_.call.cancel();
    first_step().cancel();
}

void SessionImpl::check_open() {
    if (!dispatcher_->in_own_process())
        throw PolicyError{"this session belongs to the process from before the fork; open another"};
    // This delivers the violations of processes in the background.
    if (const std::unique_lock lock{own_mutex_, std::try_to_lock}; lock && !last_result_)
        own_.call.wait_for(Duration::zero());
    state_->throw_if_closed();
}

void SessionImpl::refuse_in_tool(const char* action) const {
    if (RunningTool::innermost == tools_.get())
        throw PolicyError{sys::format(
            "{}: it waits for the Python step that called this tool; call it between steps", action)};
}

void SessionImpl::fill_in_names(Job& job) const {
    detail::fill_in_names(job, detail::names_of(own_job_));
    for (const auto& name : detail::job_names) {
        if (decides_policy(name, dispatcher_->ceiling()) && job.*name.in_job != own_job_.*name.in_job)
            throw PolicyError{
                sys::format("{}: it decides the session's policy, so a step cannot name another", name.key)};
    }
}

Submission SessionImpl::prepare(Job job, StepRequest request, std::optional<RecordLabel> label) {
    auto execution = state_->prepare_step(job, std::move(request));
    return {.job = std::move(job),
            .backend = backend_,
            .execution = std::move(execution),
            .label = std::move(label)};
}

Submission SessionImpl::prepare_code(Job job, StepRequest request) {
    check_open();
    fill_in_names(job);
    if (!job.read.empty() || !job.overlay.empty() || !job.write.empty())
        throw PolicyError{
            "a session's read, write and overlay are given when it is opened, and not to a step"};
    Admission& admission = dispatcher_->admission();
    admission.narrow_job(job, backend_->policy, standing_);
    Submission step = prepare(std::move(job), std::move(request), RecordLabel{});

    const auto standing = admission.standing_of(step.job);
    const bool is_demoted = standing != standing_ && standing != Standing::trusted;
    step.job.read = own_job_.read;  // The scan judges the code's paths by these.
    step.screening =
        admission.screen(step.job, backend_->policy, is_demoted ? Standing::quarantined : standing);
    step.job.read.clear();
    step.screening.standing = standing;
    if (is_demoted && standing == Standing::provisional)
        step.screening.refusal = "its agent has been demoted since the session was opened; open another";
    // The session's files can still be fetched, but what runs in the background loses the network.
    if (is_demoted && !backend_->policy.network.allow.empty() && !has_lost_network_.exchange(true))
        tighten({});
    return step;
}

Submitted SessionImpl::submit(Submission step) {
    check_open();
    drop_released_checkpoints();
    step.execution->has_its_turn = queue_.done_so_far();
    fill_in_names(step.job);
    {
        const std::lock_guard lock{credentials_mutex_};
        for (const auto& value : step.screening.credentials) {
            if (credentials_.size() <= scanning::most_credentials &&
                std::ranges::count(credentials_, value) == 0)
                credentials_.push_back(value);
        }
        step.screening.credentials = credentials_;
    }
    step.job.on_violation = call_both(std::move(step.job.on_violation), options_.on_violation);
    if (step.label) step.label->session_id = own_.id;
    return dispatcher_->submit(std::move(step));
}

Result SessionImpl::run_step(Job job, StepRequest request, const char* action) {
    return submit(prepare(std::move(job), std::move(request), RecordLabel{action})).call.wait();
}

Call SessionImpl::start(Job job, Reader reader) {
    Submission step = prepare_code(std::move(job), RunCode{});
    if (state_->runs_in_interpreter(step.job)) {
        has_used_interpreter_ = true;
        step.limit = state_->interpreter;
        step.on_tool_call = [tools = tools_, dispatcher = dispatcher_](std::string_view call,
                                                                       AuditRecordBuilder* records) {
            const RunningTool running{*tools};
            return answer_tool_call(*tools, call, dispatcher->recorder(), records);
        };
    }
    auto submitted = submit(std::move(step));
    report_changes_of(submitted.channel, reader);
    return std::move(submitted.call);
}

Call SessionImpl::start_shell(Job job) {
    if (!job.argv.empty())
        throw PolicyError{"shell takes a command as source; use exec for an argument list"};
    job.language = "bash";
    Submission step = prepare_code(std::move(job), RunInShell{});
    has_used_shell_ = true;
    step.limit = state_->shell;
    auto submitted = submit(std::move(step));
    report_changes_of(submitted.channel, Reader::caller);
    return std::move(submitted.call);
}

std::shared_ptr<Call> SessionImpl::spawn(Job job) {
    job.keep_input_open = true;
    Submission step = prepare_code(std::move(job), RunCode{.in_background = true});
    if (state_->runs_in_interpreter(step.job))
        throw PolicyError{R"(spawn takes a command, such as ["python3", "server.py"])"};
    auto submitted = submit(std::move(step));
    report_changes_of(submitted.channel, Reader::caller);
    return keep_running(std::move(submitted));
}

std::shared_ptr<Call> SessionImpl::keep_running(Submitted step) {
    const std::lock_guard lock{spawned_mutex_};
    spawned_.remove_if([](const auto& each) { return each.second->has_ended(); });
    return spawned_.emplace_back(std::make_shared<Call>(std::move(step.call)), step.channel).first;
}

void SessionImpl::report_changes_of(const std::shared_ptr<CallChannel>& step, Reader reader) {
    // The list holds each step until it ends, so the step must not hold the list.
    step->on_result([list = std::weak_ptr{unreported_}, step = step.get(), reader](Result& result) {
        const auto unreported = list.lock();
        if (!unreported) return;
        reader == Reader::library ? unreported->keep(*step, result) : unreported->report_with(*step, result);
    });
    unreported_->expect(step);
}

/// The caller has just changed these files, so what an earlier step did to them is out of date.
void SessionImpl::forget_changes(Action action, const std::string& path, std::string_view printed) {
    if (action == Action::finish_restore) {
        unreported_->forget(path);
        for (const auto name : sys::split(printed, {"\0", 1})) unreported_->forget(std::string{name});
    } else if (action == Action::write_file || action == Action::remove || action == Action::remove_tree) {
        unreported_->forget(name_in_workspace(path));
    }
}

/// Reading a file, editing it and writing it back would put the mask in place of the text.
void SessionImpl::refuse_to_write_back_masks(const std::string& path, std::string_view bytes) {
    const std::lock_guard lock{masked_reads_mutex_};
    if (masked_reads_.contains(name_in_workspace(path)) && bytes.find("****") != std::string_view::npos)
        throw FileError{
            EPERM, sys::format("write_file {}: part of it was masked with * when it was read, and that would "
                               "be written in place of the text; edit it with a command",
                               sys::quoted(path))};
}

std::string SessionImpl::run_file_operation(Action action, const std::string& path, std::string input,
                                            ByteSize most) {
    if (action == Action::write_file) refuse_to_write_back_masks(path, input);
    Result result =
        run_step({.argv = {path}, .input = std::move(input)}, FileOperation{action, most}, name_of(action));
    if (result.outcome == Outcome::cancelled) state_->throw_if_closed();
    if (!result.ok()) throw_file_error(action, path, result);
    forget_changes(action, path, result.out);
    const std::lock_guard lock{masked_reads_mutex_};
    if (action != Action::list_folder) masked_reads_.erase(name_in_workspace(path));
    if (action == Action::read_file && result.output_masked) masked_reads_.insert(name_in_workspace(path));
    return std::move(result.out);
}

std::uint16_t SessionImpl::forward(std::uint16_t port, std::uint16_t host_port) {
    PortForwarder& ports = state_->ports();
    auto listener = PortForwarder::listen(host_port);
    const auto chosen = listener.port;
    run_step({.argv = {std::to_string(port), std::to_string(chosen)}}, DoNothing{}, "forward");
    ports.add(std::move(listener), port);
    dispatcher_->wake_scheduler();
    return chosen;
}

void SessionImpl::change_rules(const char* action, const std::vector<NetworkRule>& rules,
                               protocol::Rules::Use use) {
    egress::RuleSet in_force{backend_->policy.network.allow};
    for (const auto& earlier : tightenings_) in_force.tighten(earlier);
    Job job;
    sys::at_place(action, [&] {
        egress::check_rules(rules);
        for (const auto& rule : rules) {
            if (!in_force.overlaps(rule))
                throw PolicyError{
                    sys::format("{} is not allowed now, and a session's network can only narrow",
                                sys::quoted(rule.host))};
            job.argv.push_back(policy::to_toml(rule));
        }
    });
    if (!run_step(std::move(job), TightenNetwork{protocol::Rules::from(rules, use)}, action).ok())
        state_->throw_if_closed();
}

void SessionImpl::tighten(const std::vector<NetworkRule>& rules) {
    const std::lock_guard lock{tightenings_mutex_};
    change_rules("tighten", rules, protocol::Rules::Use::tighten);
    tightenings_.push_back(rules);
}

void SessionImpl::restrict_network(const std::optional<std::vector<NetworkRule>>& rules) {
    using Use = protocol::Rules::Use;
    static_cast<void>(local_planner("restrict_network"));
    const std::lock_guard lock{tightenings_mutex_};
    rules ? change_rules("restrict_network", *rules, Use::restrict)
          : change_rules("lift_restriction", {}, Use::lift_restriction);
    restriction_ = rules;
}

overlay::Tree SessionImpl::collect(const std::string& place, bool is_for_a_branch) {
    const auto tree = std::make_shared<overlay::Tree>();
    if (!run_step({.argv = {place}}, CollectFiles{place, tree, is_for_a_branch}, "collect").ok())
        throw PolicyError{"the session was closed while its files were being read"};
    return std::move(*tree);
}

Changes SessionImpl::changes() {
    if (baseline() == nullptr)
        throw PolicyError{"this session has no overlay, so there is no folder to compare it with"};
    try {
        return baseline()->compare(collect(workspace()));
    } catch (const PolicyError&) {
        if (!dispatcher_->in_own_process() || !state_->returns_files()) throw;
        await_end();
        if (!state_->returns_files()) throw;
        return baseline()->compare(*state_->final_tree);
    }
}

void SessionImpl::await_end() {
    const std::lock_guard lock{own_mutex_};
    if (last_result_) return;
    own_.call.close_input();
    // It may still be sending what was written, or its files if it has ended by itself.
    if (!own_.call.wait_for(state_->has_writes ? time_to_write_back : time_to_close) &&
        !state_->returns_files())
        own_.call.cancel();
    last_result_ = cancelled_result();  // This result remains if wait() throws.
    last_result_ = own_.call.wait();
}

Result SessionImpl::close() {
    if (!dispatcher_->in_own_process()) return cancelled_result();
    await_end();
    const std::lock_guard lock{own_mutex_};
    Result result = last_result_.value_or(Result{});
    if (baseline() == nullptr) return result;
    if (state_->returns_files() && baseline()->can_compare())
        set_changes(result, baseline()->compare(*state_->final_tree));
    baseline()->close_folder();
    return result;
}

}  // namespace agentbox::host
