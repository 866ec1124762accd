// The C functions of policies, sandboxes and maps.

#include "c_api/sandbox.hpp"

#include "base/sys/errors.hpp"
#include "c_api/call_operation.hpp"
#include "host/local/local_execution.hpp"
#include "host/scheduler/call_channel.hpp"
#include "host/scheduler/dispatcher.hpp"
#include "model/job/checks.hpp"

struct agentbox_map {
    std::shared_ptr<agentbox::c_api::OpenSandbox> sandbox;
    std::shared_ptr<agentbox::host::ConcurrencyLimit> limit;
    std::shared_ptr<agentbox::host::CompilationCache> compilations =
        std::make_shared<agentbox::host::CompilationCache>();
};

namespace agentbox::c_api {
namespace {

/// Whether starting a call may read the disk, run a scan, ask a handler or start helpers.
bool may_starts_block(const Policy& policy, const Options& options) {
    const bool is_screened = policy.scan.mode != Scan::Mode::off || policy.risk.tier ||
                             !policy.risk.may.empty() || policy.provisional.store;
    const bool reads_the_host = !policy.secrets.empty() || !policy.filesystem.read.empty() ||
                                !policy.filesystem.write.empty() ||
                                std::ranges::count(policy.isolation, Isolation::wasm) > 0;
    return is_screened || reads_the_host || !policy.tenants.empty() || !options.audit_log.path.empty();
}

Value policy_value(const Policy& policy) {
    return {.json = policy.to_json()};
}

template <class Parse>
agentbox_error* parse_policy(const char* text, agentbox_value** policy, Parse parse) noexcept {
    return error_of([&] {
        auto*& parsed = cleared(policy, "policy");
        parsed = std::make_unique<Value>(policy_value(parse(required_text(text, "text")))).release();
    });
}

/// `make_terms` must hold all that its terms point to.
template <class MakeTerms>
void start_call(CallOperation& operation, const std::shared_ptr<OpenSandbox>& sandbox, Job job,
                const MakeTerms& make_terms) {
    CallOperation::Threads threads{.start_on = sandbox->executor_to_start(job),
                                   .slow_work_on = sandbox->workers};
    operation.start(std::move(job), std::move(threads), [sandbox, make_terms](Job started) {
        const auto dispatcher = detail::BindingAccess::dispatcher_of(sandbox->box);
        return std::make_shared<Call>(dispatcher->start(std::move(started), make_terms()));
    });
}

}  // namespace

OpenSandbox::OpenSandbox(const Policy& policy, const Options& options, ClosedFlag is_closed)
    : box{policy, options},
      is_closed{std::move(is_closed)},
      may_any_start_block{may_starts_block(policy, options)} {}

Executor OpenSandbox::executor_to_start(const Job& job) const {
    constexpr auto most_quick_bytes = kibibytes(256).bytes;
    constexpr std::size_t most_quick_files = 100;
    const bool is_large = job.files.size() > most_quick_files ||
                          job.source.size() + host::bytes_of(job.files) > most_quick_bytes;
    const bool reads_the_host = !job.read.empty() || !job.write.empty() || !job.overlay.empty();
    return may_any_start_block || is_large || reads_the_host || !job.tool.empty() ? workers : nullptr;
}

}  // namespace agentbox::c_api

namespace c_api = agentbox::c_api;

const char* agentbox_version() noexcept {
    return agentbox::version().data();  // NOLINT(*-stringview-data-usage): it is a literal
}

agentbox_error* agentbox_policy_from_json(const char* json, agentbox_value** policy) noexcept {
    return c_api::parse_policy(json, policy, agentbox::Policy::from_json);
}

agentbox_error* agentbox_policy_from_toml(const char* toml, agentbox_value** policy) noexcept {
    return c_api::parse_policy(toml, policy,
                               [](const auto& text) { return agentbox::Policy::from_toml(text); });
}

agentbox_operation* agentbox_policy_load(const char* file) noexcept {
    return c_api::start_work([&] {
        return [path = c_api::required_text(file, "file")] {
            return c_api::policy_value(agentbox::Policy::load(path));
        };
    });
}

agentbox_operation* agentbox_open(const char* policy, const agentbox_request* options) noexcept {
    return c_api::start_work([&] {
        const auto is_closed = std::make_shared<std::atomic<bool>>(false);
        const auto parsed = policy != nullptr ? agentbox::Policy::from_json(policy) : agentbox::Policy{};
        return [parsed, read = c_api::read_options(options, is_closed), is_closed] {
            return c_api::handle_value(
                agentbox_sandbox{std::make_shared<c_api::OpenSandbox>(parsed, read, is_closed)});
        };
    });
}

agentbox_error* agentbox_finish_sandbox(agentbox_operation* operation, agentbox_sandbox** sandbox) noexcept {
    return c_api::finish_handle(operation, sandbox, "sandbox");
}

agentbox_operation* agentbox_run(agentbox_sandbox* sandbox, const agentbox_request* job) noexcept {
    return c_api::start_operation<c_api::CallOperation>([&](auto& operation) {
        const auto& open = c_api::required(sandbox, "sandbox").open;
        c_api::start_call(operation, open, c_api::read_job(job), [] { return agentbox::host::CallTerms{}; });
    });
}

agentbox_operation* agentbox_grade(agentbox_sandbox* sandbox, const agentbox_request* request) noexcept {
    using agentbox::PendingGrade;
    return c_api::start_operation([&](c_api::Operation& operation) {
        auto& open = *c_api::required(sandbox, "sandbox").open;
        if (*open.is_closed) agentbox::sys::throw_closed();
        auto read = c_api::read_grade_request(request);
        operation.begin(nullptr, [&] {
            return std::make_shared<c_api::PendingTask<PendingGrade>>(
                open.grader.start(std::move(read.answer), std::move(read.tests), std::move(read.options)),
                [](PendingGrade& grade) { return c_api::to_value(grade.wait()); });
        });
    });
}

agentbox_operation* agentbox_register_tool(agentbox_sandbox* sandbox, const char* manifest) noexcept {
    return c_api::start_work([&] {
        const auto& open = c_api::required(sandbox, "sandbox").open;
        return [open, tool = agentbox::Manifest::from_json(c_api::required_text(manifest, "manifest"))] {
            return c_api::to_value(open->box.register_tool(tool));
        };
    });
}

agentbox_operation* agentbox_close(agentbox_sandbox* sandbox) noexcept {
    return c_api::start_operation([&](c_api::Operation& operation) {
        const auto& open = c_api::required(sandbox, "sandbox").open;
        *open->is_closed = true;
        operation.ignore_cancellation();
        // Not behind the sandbox's other work, which it is to end.
        operation.begin(c_api::on(std::make_shared<c_api::Workers>()), [open] {
            open->box.close();
            return c_api::Value{};
        });
    });
}

void agentbox_sandbox_free(agentbox_sandbox* sandbox) noexcept {
    if (sandbox == nullptr) return;
    *sandbox->open->is_closed = true;
    agentbox_error_free(c_api::error_of([&] { sandbox->open->box.close(); }));
    delete sandbox;
}

agentbox_error* agentbox_map_new(agentbox_sandbox* sandbox, size_t parallel, agentbox_map** map) noexcept {
    return c_api::error_of([&] {
        auto*& made = c_api::cleared(map, "map");
        const auto& open = c_api::required(sandbox, "sandbox").open;
        auto limit = std::make_shared<agentbox::host::ConcurrencyLimit>(
            agentbox::jobs::checked_parallel(parallel > 0 ? std::optional{parallel} : std::nullopt));
        made = std::make_unique<agentbox_map>(agentbox_map{open, std::move(limit)}).release();
    });
}

size_t agentbox_map_parallel(const agentbox_map* map) noexcept {
    return map != nullptr ? map->limit->most() : 0;
}

agentbox_operation* agentbox_map_run(agentbox_map* map, const agentbox_request* job) noexcept {
    return c_api::start_operation<c_api::CallOperation>([&](auto& operation) {
        const agentbox_map& shared = c_api::required(map, "map");
        c_api::start_call(operation, shared.sandbox, c_api::read_job(job), [shared] {
            return agentbox::host::CallTerms{.limit = shared.limit,
                                             .compilations = shared.compilations.get()};
        });
    });
}

void agentbox_map_free(agentbox_map* map) noexcept {
    delete map;
}
