#include "host/scheduler/dispatcher.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"

namespace agentbox::host {
namespace {

/// A running call takes one file descriptor, and more with a proxy. Leave most to the host process.
std::size_t cells_that_fit(const Policy& policy) {
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    return std::max<std::size_t>(descriptors.rlim_cur / (policy.network.allow.empty() ? 2 : 8), 1);
}

void answer_as_blocked(ScheduledCall& call, const jobs::CheckedJob& job, const std::string& refusal) {
    call.caller().mark_begun();  // Otherwise a cancellation could answer before the record is made.
    Result result{.outcome = Outcome::blocked,
                  .err = sys::format("agentbox: the code was not run: {}\n", refusal)};
    if (job.expected) result.passed = false;
    if (job.streams_stderr) call.caller().deliver(OutputChunk{OutputChunk::err, result.err});
    call.finish(std::move(result));
}

}  // namespace

ViolationCallback call_both(ViolationCallback first, const ViolationCallback& second) {
    if (!first) return second;
    if (!second) return first;
    return [first = std::move(first), second](const Violation& violation) {
        first(violation);
        second(violation);
    };
}

Dispatcher::Dispatcher(const Policy& ceiling, const BackendStarter& own_backend, const Options& options,
                       const ToolRegistry& tools)
    : ceiling_{ceiling},
      options_{options},
      recorder_{Recorder::for_options(ceiling, options)},
      admission_{ceiling, options, tools, recorder_ ? recorder_->store() : nullptr},
      backends_{ceiling, options, own_backend},
      scheduler_{backends_, std::min(options.max_cells, cells_that_fit(ceiling)), [this] {
                     if (recorder_) recorder_->close();
                 }} {
    // Start the scan's own Sandbox now, so that a host that cannot do so fails here and not at the first
    // call.
    if (backends_.own()->policy.scan.mode != Scan::Mode::off) admission_.code_reader();
}

std::shared_ptr<CachedBackend> Dispatcher::backend_for(Job& job, std::optional<Standing> standing) {
    const auto policy = admission_.policy_for(job, standing);
    if (!policy) return backends_.own();
    admission_.narrow_job(job, *policy, standing);
    backends_.own()->backend().check_paths(job);  // A narrower policy may have lost some of the secrets.
    return backends_.get(*policy, ceiling_.tenants.empty() ? std::nullopt : std::optional{job.tenant});
}

/// Replaces `backend` with one whose cells have less memory. The compiler still runs in the first.
std::unique_ptr<Execution> Dispatcher::prepare_with_memory(Job& job, std::shared_ptr<CachedBackend>& backend,
                                                           ByteSize memory) {
    Policy lowered = backend->policy;
    lowered.limits.memory = memory;
    Job copy{.source = job.source,
             .language = job.language,
             .files = job.files,
             .env = job.env,
             .timeout = job.timeout,
             .compile_timeout = job.compile_timeout,
             .tool = job.tool};
    const auto as_usual = backend->backend().prepare_call(copy);
    const auto usual = std::exchange(backend, backends_.get(lowered, backend->tenant));
    auto execution = backend->backend().prepare_call(job);
    execution->compile_as(*as_usual, usual);
    return execution;
}

Screening Dispatcher::screen(Job job) {
    const auto standing = admission_.standing_of(job);
    const auto backend = backend_for(job, standing);
    return admission_.screen(job, backend->policy, standing);
}

Call Dispatcher::start(Job job, CallTerms terms) {
    const auto standing = admission_.standing_of(job);
    auto backend = backend_for(job, standing);
    const auto& usual_memory = backend->policy.limits.memory;
    auto execution = terms.memory && (!usual_memory || terms.memory < usual_memory)
                         ? prepare_with_memory(job, backend, *terms.memory)
                         : backend->backend().prepare_call(job);
    auto screening =
        terms.screening ? std::move(*terms.screening) : admission_.screen(job, backend->policy, standing);
    screening.standing = standing;
    if (standing == Standing::quarantined) screening.refusal = quarantine_notice;
    auto complete = screening.refusal.empty() ? execution->prepare_to_run(job, terms.compilations) : nullptr;
    auto submitted = submit({.job = std::move(job),
                             .backend = std::move(backend),
                             .execution = std::move(execution),
                             .screening = std::move(screening),
                             .limit = std::move(terms.limit)});
    submitted.channel->on_result(std::move(complete));
    return std::move(submitted.call);
}

Submitted Dispatcher::submit(Submission submission) {
    Job& job = submission.job;
    Screening& screening = submission.screening;
    const jobs::CheckedJob& checked = submission.execution->job;
    std::shared_ptr<AuditRecordBuilder> records;
    if (recorder_ && submission.label)
        records = recorder_->begin(
            {job, checked.files, screening, *submission.label, submission.backend->policy_fields()},
            submission.execution->secret_values());

    const auto channel = std::make_shared<CallChannel>(scheduler_.wakeup(), std::move(job.input),
                                                       job.keep_input_open, job.terminal.has_value());
    channel->count_bytes(job.source.size() + (checked.expected ? checked.expected->size() : 0) +
                         bytes_of(checked.files));
    if (records && recorder_->has_log())
        channel->copy_input_to([records](auto bytes) { records->add_input(bytes); });

    auto on_violation = call_both(std::move(job.on_violation), options_.on_violation);
    ViolationCollector violations{channel, on_violation != nullptr, records ? recorder_.get() : nullptr,
                                  records};
    violations.set_scan(std::move(screening.scan));

    std::list<ScheduledCall> call;
    call.emplace_back(std::move(submission.backend), std::move(submission.execution), channel,
                      std::move(submission.limit), std::move(violations));
    const bool is_blocked = !screening.refusal.empty();
    if (is_blocked ? scheduler_.is_stopping() : !scheduler_.add(call)) {
        call.front().finish(cancelled_result());
        sys::throw_closed();
    }
    if (is_blocked) {
        answer_as_blocked(call.front(), checked, screening.refusal);
        wake_scheduler();  // The scheduler starts the idle timer of an unused backend.
    }

    OutputCallback on_tool_call;
    if (submission.on_tool_call)
        on_tool_call = [answer = std::move(submission.on_tool_call), channel, records](
                           std::string_view request) { channel->reply(answer(request, records.get())); };
    return {{channel, std::move(job.on_stdout), std::move(job.on_stderr), std::move(on_violation),
             std::move(on_tool_call)},
            channel,
            records ? records->call_id() : ""};
}

void Dispatcher::close() {
    scheduler_.request_stop();
    admission_.close();
    scheduler_.join();
}

}  // namespace agentbox::host
