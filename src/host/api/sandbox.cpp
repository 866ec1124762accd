#include <atomic>
#include <cstdio>

#include <agentbox/sandbox.hpp>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/immovable.hpp"
#include "host/local/local_execution.hpp"
#include "host/scheduler/dispatcher.hpp"
#include "host/session/session_opening.hpp"
#include "model/job/checks.hpp"
#include "model/policy/checks.hpp"
#include "model/policy/narrowing.hpp"

namespace agentbox {
namespace {

/// Skips a repeat of the last warning. Lock-free, because a fork could inherit a held lock.
void print_once(std::string_view warning) {
    static std::atomic<std::size_t> last_printed;
    const auto hash = std::hash<std::string_view>{}(warning);
    if (last_printed.exchange(hash) != hash) {
        static_cast<void>(std::fputs(sys::format("agentbox: warning: {}\n", warning).c_str(), stderr));
    }
}

Options checked(Options options) {
    if (options.max_cells == 0) throw PolicyError{"max_cells: give at least 1"};
    if (options.spare_cells > options.max_cells) throw PolicyError{"spare_cells: give at most max_cells"};
    if (options.single_call) options.spare_cells = 0;
    if (options.python.has_parent_path()) options.python = policy::host_path(options.python, {});
    return host::with_resolved_recording(std::move(options));
}

}  // namespace

/// Each process has its own dispatcher. A fork leaks the one that it inherits, which has no thread there and
/// whose cells belong to the parent.
class Sandbox::State {
public:
    State(const Policy& policy, Isolation level, const Options& options)
        : policy_{policy},
          options_{checked(options)},
          own_backend_{host::plan_backend(policy::for_risk(policy), level, options_)} {}
    ~State() { const std::unique_ptr<host::Dispatcher> own{own_dispatcher()}; }
    AGENTBOX_IMMOVABLE(State);

    [[nodiscard]] const Policy& policy() const { return policy_; }
    [[nodiscard]] host::ToolRegistry& tools() { return tools_; }

    host::Dispatcher& dispatcher() {
        while (!closed_) {
            auto* current = dispatcher_.load();
            if (current != nullptr && current->in_own_process()) return *current;
            auto fresh = sys::as_host_error([this] {
                return std::make_unique<host::Dispatcher>(policy_, own_backend_, options_, tools_);
            });
            if (dispatcher_.compare_exchange_strong(current, fresh.get())) return *fresh.release();
        }
        sys::throw_closed();
    }

    void close() {
        closed_ = true;
        if (auto* own = own_dispatcher()) own->close();
    }

private:
    [[nodiscard]] host::Dispatcher* own_dispatcher() const {
        auto* current = dispatcher_.load();
        return current != nullptr && current->in_own_process() ? current : nullptr;
    }

    Policy policy_;
    Options options_;
    host::BackendStarter own_backend_;
    host::ToolRegistry tools_;
    std::atomic<host::Dispatcher*> dispatcher_ = nullptr;
    std::atomic<bool> closed_ = false;
};

Sandbox::Sandbox() : Sandbox{Policy{}} {}

Sandbox::Sandbox(const Policy& policy, Options options) {
    const auto warn = options.on_warning ? std::exchange(options.on_warning, nullptr) : print_once;
    policy.validate();
    host::try_each_level(policy::for_risk(policy), [&](Isolation level) {
        auto state = std::make_shared<State>(policy, level, options);
        state->dispatcher();
        state_ = std::move(state);
    });
    for (const auto& warning : state_->dispatcher().warnings()) warn(warning);
}

Sandbox::State& Sandbox::state() const {
    if (!state_) throw PolicyError{"this Sandbox has been moved from"};
    return *state_;
}

Result Sandbox::run(Job job, const std::stop_token& stop) {
    if (!job.argv.empty()) throw PolicyError{"run takes source; use exec for an argument list"};
    return start(std::move(job)).wait(stop);
}

Result Sandbox::exec(Job job, const std::stop_token& stop) {
    if (job.argv.empty()) throw PolicyError{"argv: the list is empty; name a program, or use run for source"};
    return start(std::move(job)).wait(stop);
}

Call Sandbox::start(Job job) {
    return sys::as_host_error([&] { return state().dispatcher().start(std::move(job)); });
}

Results Sandbox::map(std::function<std::optional<Job>()> next_job, const MapOptions& options) {
    const auto parallel = jobs::checked_parallel(options.parallel);
    state().dispatcher();
    auto limit = std::make_shared<host::ConcurrencyLimit>(parallel);
    auto start_next = [state = state_, next_job = std::move(next_job), limit,
                       compilations = std::make_shared<host::CompilationCache>()]() -> std::optional<Call> {
        try {
            auto job = next_job();
            if (!job) return std::nullopt;
            return state->dispatcher().start(std::move(*job),
                                             {.limit = limit, .compilations = compilations.get()});
        } catch (const std::exception&) {
            return Call{std::make_shared<host::CallChannel>(std::current_exception()), nullptr, nullptr};
        }
    };
    return {std::move(start_next), options.has_job, std::move(limit), options.stop};
}

Results Sandbox::map(std::vector<Job> jobs, const MapOptions& options) {
    auto next_job = [jobs = std::move(jobs), next = std::size_t{0}]() mutable -> std::optional<Job> {
        if (next == jobs.size()) return std::nullopt;
        return std::move(jobs[next++]);
    };
    return map(std::move(next_job), options);
}

Session Sandbox::session(SessionOptions options) {
    return prepare_session(std::move(options)).wait();
}

std::shared_ptr<host::Dispatcher> Sandbox::shared_dispatcher() const {
    return {state_, &state().dispatcher()};
}

PendingSession Sandbox::start_session(SessionOptions options) {
    auto dispatcher = shared_dispatcher();
    return PendingSession{host::SessionOpening::start(
        dispatcher->openings(), [dispatcher, options = std::move(options)]() mutable {
            return std::make_unique<host::SessionImpl>(std::move(dispatcher), std::move(options));
        })};
}

PendingSession Sandbox::prepare_session(SessionOptions options) {
    const auto dispatcher = shared_dispatcher();
    return PendingSession{std::make_shared<host::SessionOpening>(sys::as_host_error(
        [&] { return std::make_unique<host::SessionImpl>(dispatcher, std::move(options)); }))};
}

std::vector<std::string> Sandbox::register_tool(Manifest manifest) {
    auto withheld = intersect(policy(), manifest).withheld;
    const auto name = manifest.name;
    state().tools().set(name, std::move(manifest));
    return withheld;
}

void Sandbox::unregister_tool(const std::string& name) {
    static_cast<void>(state().tools().at(name));
    state().tools().set(name, std::nullopt);
}

void Sandbox::close() {
    if (state_) state_->close();
}

const Policy& Sandbox::policy() const {
    return state().policy();
}

std::string_view version() {
    return AGENTBOX_VERSION;
}

}  // namespace agentbox
