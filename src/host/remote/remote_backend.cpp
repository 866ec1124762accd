// Turns calls, sessions and steps into requests to agentbox serve. docs/reference/serve.md lists the frames.

#include "host/remote/remote_backend.hpp"

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "features/languages/language_runtimes.hpp"
#include "host/remote/remote_run.hpp"
#include "host/session/session_state.hpp"
#include "levels/traits.hpp"
#include "model/schema/records.hpp"

namespace agentbox::host {
namespace {

using protocol::named_frame;

/// The parts of a policy that are the server's to enforce.
std::string policy_frame(Policy policy) {
    policy.isolation = {Isolation::remote};
    policy.environment.clear();  // Sent with each job, so it never reaches the server's warm interpreter.
    policy.limits.cgroup.reset();
    policy.provisional = {};
    policy.remote = {};
    return named_frame("policy", policy.to_json());
}

std::string frame_content(const std::string& text) {
    return text;
}

/// A path of this host means nothing to a server, which must never take one from a client.
std::string frame_content(const std::filesystem::path& path) = delete;

std::string frame_content(const std::optional<Duration>& time) {
    return sys::format("{:.9f}", std::chrono::duration<double>{time.value_or(Duration::zero())}.count());
}

/// `files` and `environment` stand in for the job's own. Its expected output is never sent.
std::string job_frames(const Job& job, const Files& files, const Environment& environment) {
    std::string frames;
    const auto add = [&](std::string_view kind, std::string_view content) {
        frames += named_frame(kind, content);
    };
    const Job defaults;
    schema::for_each_field_in<schema::Place::remote, Job>([&](const auto& field) {
        if (job.*field.member != defaults.*field.member) add(field.name, frame_content(job.*field.member));
    });
    for (const auto& argument : job.argv) add("argument", argument);
    for (const auto& argument : job.args) add("source_argument", argument);
    for (const auto& [kind, table] : {std::pair{"variable", &environment}, {"file", &files}}) {
        for (const auto& [name, content] : *table) add(kind, sys::format("{}{}{}", name, '\0', content));
    }
    if (job.terminal) add("terminal", sys::format("{} {}", job.terminal->rows, job.terminal->columns));
    if (!job.input.empty() && !job.keep_input_open && !job.terminal)
        add("input_size", std::to_string(job.input.size()));
    if (job.on_stdout) add("stream", "stdout");
    if (job.on_stderr) add("stream", "stderr");
    return frames;
}

protocol::Server server_of(const Remote& remote) {
    auto token = sys::host_variable(remote.token_env.c_str());
    if (token.empty() ||
        !std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter < '\x7F'; }))
        throw PolicyError{
            sys::format("remote.token_env: set {} to the server's token, which is ASCII with no spaces",
                        sys::quoted(remote.token_env))};
    const auto ca = [&] { return remote.ca ? sys::resolve_existing(*remote.ca).native() : ""; };
    return {remote.url, std::move(token), sys::at_place("remote.ca", ca)};
}

class RemoteBackend final : public Backend {
public:
    explicit RemoteBackend(const Policy& policy)
        : policy_{policy},
          policy_frame_{policy_frame(policy)},
          client_{std::make_unique<RemoteClient>(server_of(policy.remote))} {
        ask_what_is_withheld();
    }

    [[nodiscard]] std::unique_ptr<Execution> prepare_call(Job& job) const override;
    [[nodiscard]] PreparedSession prepare_session(Job& job,
                                                  const std::vector<std::string>& tools) const override {
        return prepare_session_by(job, tools, std::nullopt);
    }
    /// If `trunk` is given, the new session is a branch of the server's session of that name.
    [[nodiscard]] PreparedSession prepare_session_by(Job job, const std::vector<std::string>& tools,
                                                     const std::optional<std::string>& trunk) const;

    /// Nothing to check: prepare_call refuses every path of this host.
    void check_paths(const Job& /*job*/) const override {}
    [[nodiscard]] const std::vector<std::string>& warnings() const override { return warnings_; }
    void watch(sys::PollSet& events, SpareBudget& /*budget*/) override { client_->watch(events); }
    void shut() override { client_->stop(); }

    [[nodiscard]] RemoteClient& client() const { return *client_; }

    [[nodiscard]] jobs::CheckedJob take_checked(Job& job) const {
        levels::traits_of(Isolation::remote).check_job(job, false);
        return jobs::take_checked(job, policy_);
    }

private:
    /// For a call or session, which gets a cell of its own.
    [[nodiscard]] std::string frames_with_policy(const Job& job, const Files& files) const {
        Environment environment = job.env;
        environment.insert(policy_.environment.begin(), policy_.environment.end());
        return policy_frame_ + job_frames(job, files, environment);
    }

    void ask_what_is_withheld();

    Policy policy_;
    std::string policy_frame_;
    std::unique_ptr<RemoteClient> client_;
    std::vector<std::string> warnings_;
};

class RemoteCall : public Execution {
public:
    RemoteCall(RemoteClient& client, jobs::CheckedJob checked, RemoteRequest request)
        : Execution{std::move(checked)}, client_{client}, request_{std::move(request)} {}

    [[nodiscard]] bool is_step() const override { return false; }

    void begin(CallChannel& caller, ViolationCollector& violations) override {
        caller_ = &caller;
        violations_ = &violations;
    }

    std::optional<Result> advance() override {
        if (!run_ && is_cancelled()) return cancelled_result();
        if (!run_)
            run_ = std::make_unique<RemoteRun>(client_, job, std::move(request_), *caller_, *violations_);
        return run_->advance();
    }

    void watch(sys::PollSet& events) override {
        if (run_) run_->watch(events);
    }

    void end(const Ending& /*ending*/) override {}

protected:
    [[nodiscard]] bool is_cancelled() const { return caller_->cancelled(); }
    [[nodiscard]] bool is_sent() const { return run_ != nullptr; }
    [[nodiscard]] RemoteRequest& request() { return request_; }

private:
    RemoteClient& client_;
    RemoteRequest request_;
    CallChannel* caller_ = nullptr;
    ViolationCollector* violations_ = nullptr;
    std::unique_ptr<RemoteRun> run_;
};

class RemoteSession final : public SessionState, public std::enable_shared_from_this<RemoteSession> {
public:
    explicit RemoteSession(const RemoteBackend& backend) : backend_{backend} {}

    [[nodiscard]] std::unique_ptr<Execution> prepare_step(Job& job, StepRequest request) override;
    [[nodiscard]] bool runs_in_interpreter(const Job& job) const override {
        return job.argv.empty() && languages::LanguageRuntimes::is_python(job.language);
    }
    [[nodiscard]] PreparedSession prepare_branch(Job& job) override {
        return backend_.prepare_session_by(job, {}, name());
    }
    [[nodiscard]] bool copies_itself_to_branches() const override { return true; }
    [[nodiscard]] PortForwarder& ports() override {
        throw PolicyError{R"(forward: isolation = "remote" carries no ports)"};
    }

    /// The server's name for the session. Empty until the server has opened it.
    [[nodiscard]] std::string name() const {
        const std::lock_guard lock{name_mutex_};
        return name_;
    }
    void set_name(std::string name) {
        const std::lock_guard lock{name_mutex_};
        name_ = std::move(name);
    }
    [[nodiscard]] bool is_opening() const { return name().empty() && !is_closed(); }

    void end(const Ending& ending) {
        const auto* result = std::get_if<Result>(&ending);
        const bool timed_out = result != nullptr && result->outcome == Outcome::timeout;
        mark_closed(ending, timed_out ? "by limits.session_idle or limits.session_lifetime" : "");
    }

private:
    const RemoteBackend& backend_;
    mutable std::mutex name_mutex_;
    std::string name_;
};

/// The session lasts as long as this request's connection.
class RemoteSessionCall final : public RemoteCall {
public:
    RemoteSessionCall(RemoteClient& client, jobs::CheckedJob checked, RemoteRequest opening,
                      std::shared_ptr<RemoteSession> session)
        : RemoteCall{client, std::move(checked), std::move(opening)}, session_{std::move(session)} {
        request().on_session_opened = [this](std::string name) { session_->set_name(std::move(name)); };
    }

    void end(const Ending& ending) override { session_->end(ending); }

private:
    std::shared_ptr<RemoteSession> session_;
};

/// A step that first waits for the session to open. A step with no action only waits.
class RemoteStep final : public RemoteCall {
public:
    RemoteStep(RemoteClient& client, jobs::CheckedJob checked, RemoteRequest step,
               std::shared_ptr<RemoteSession> session)
        : RemoteCall{client, std::move(checked), std::move(step)}, session_{std::move(session)} {}

    [[nodiscard]] bool is_step() const override { return true; }

    std::optional<Result> advance() override {
        if (!is_sent() && !is_cancelled()) {
            if (session_->is_opening()) return std::nullopt;
            session_->throw_if_closed();
            if (request().action.empty()) return Result{.exit_code = 0};
            request().session = session_->name();
        }
        return RemoteCall::advance();
    }

    void watch(sys::PollSet& events) override {
        RemoteCall::watch(events);
        // The session may have opened or closed since the scheduler last advanced this step.
        if (!is_sent() && !session_->is_opening()) events.wake_at(sys::Clock::now());
    }

private:
    std::shared_ptr<RemoteSession> session_;
};

std::unique_ptr<Execution> RemoteBackend::prepare_call(Job& job) const {
    auto checked = take_checked(job);
    RemoteRequest request{"call", frames_with_policy(job, checked.files)};
    return std::make_unique<RemoteCall>(client(), std::move(checked), std::move(request));
}

PreparedSession RemoteBackend::prepare_session_by(Job job, const std::vector<std::string>& tools,
                                                  const std::optional<std::string>& trunk) const {
    auto checked = take_checked(job);
    RemoteRequest request{.action = "branch", .session = trunk.value_or("")};
    if (!trunk) request = {"session", frames_with_policy(job, checked.files)};
    for (const auto& name : tools) request.frames += named_frame("tool", name);
    auto session = std::make_shared<RemoteSession>(*this);
    return {session,
            std::make_unique<RemoteSessionCall>(client(), std::move(checked), std::move(request), session)};
}

/// Asks the server to build a first cell under the policy. The server prints a line for each thing that its
/// ceiling withholds.
void RemoteBackend::ask_what_is_withheld() {
    const auto channel = std::make_shared<CallChannel>(std::make_shared<sys::Wakeup>(), "", false);
    ViolationCollector violations{channel};
    const jobs::CheckedJob no_job;
    RemoteRun check{client(), no_job, {"check", policy_frame_}, *channel, violations};
    auto result = check.advance();
    for (const auto deadline = sys::Clock::now() + std::chrono::minutes{5}; !result;
         result = check.advance()) {
        if (sys::Clock::now() > deadline)
            throw HostError{"the server has been too busy to answer for five minutes"};
        sys::PollSet events;
        check.watch(events);
        events.wait();
    }
    for (const auto line : sys::split(result->out, "\n"))
        warnings_.push_back("the server withholds " + remote::one_line(line));
}

std::unique_ptr<Execution> RemoteSession::prepare_step(Job& job, StepRequest request) {
    auto checked = backend_.take_checked(job);
    RemoteRequest step{.frames = job_frames(job, checked.files, job.env)};
    std::visit(
        protocol::Overloaded{
            [&](const RunCode& code) {
                step.action = code.in_background ? "spawn" : "step";
                step.takes_tool_calls = runs_in_interpreter(job);
            },
            [&](const RunInShell&) { step.action = "shell"; },
            [&](const StateOperation& operation) { step.action = name_of(operation.action); },
            [&](const CopyVariables&) { step.action = "variables_lost"; },
            [&](const FileOperation& operation) {
                step.action = operation.action == protocol::Action::remove_tree ? "remove_tree"
                                                                                : name_of(operation.action);
                step.frames += named_frame("max_bytes", std::to_string(operation.most_output.bytes));
                checked.limits.output = operation.most_output;
            },
            [&](const TightenNetwork&) { step.action = "tighten"; },  // The rules are the job's arguments.
            [](const auto&) {},  // A server has no overlay, and copies a branch's files itself.
        },
        request);
    return std::make_unique<RemoteStep>(backend_.client(), std::move(checked), std::move(step),
                                        shared_from_this());
}

}  // namespace

BackendStarter plan_remote_backend(const Policy& policy, const Options& options) {
    levels::check_policy_for(Isolation::remote, policy);
    if (!options.preload.empty())
        throw PolicyError{R"(preload: with isolation = "remote", give it to agentbox serve)"};
    return [policy](const Policy& /*ceiling*/, const Options& /*options*/) {
        return std::make_unique<RemoteBackend>(policy);
    };
}

}  // namespace agentbox::host
