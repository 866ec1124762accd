#include "host/scheduler/recorder.hpp"

#include <pthread.h>

#include <algorithm>
#include <limits>
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/thread.hpp"
#include "features/audit/delivery.hpp"
#include "host/scheduler/backend.hpp"
#include "model/policy/checks.hpp"

namespace agentbox::host {
namespace {

bool has_destination(const Options& options) {
    return !options.webhook.url.empty() || !options.syslog.empty();
}

}  // namespace

Options with_resolved_recording(Options options) {
    auto& [url, secret, ca] = options.webhook;
    if (url.empty() && !(secret.empty() && ca.empty())) throw PolicyError{"webhook: it has no URL"};
    if (!ca.empty()) ca = sys::at_place("webhook", [&] { return sys::resolve_existing(options.webhook.ca); });
    if (!options.syslog.empty()) options.syslog = std::filesystem::absolute(options.syslog);
    if (!options.audit_log.path.empty() || !options.audit_log.key.empty())
        options.audit_log = audit::resolved(options.audit_log);
    return options;
}

std::unique_ptr<Recorder> Recorder::for_options(const Policy& policy, const Options& options) {
    if (options.audit_log.path.empty() && !has_destination(options) && !policy.provisional.store)
        return nullptr;
    return std::make_unique<Recorder>(policy, options);
}

Recorder::Recorder(const Policy& policy, const Options& options)
    : content_{options.audit_log.content}, rules_{policy.provisional} {
    if (!options.audit_log.path.empty()) log_.emplace(options.audit_log);
    if (rules_.store) store_ = std::make_unique<agents::Store>(*rules_.store, options.audit_log);
    if (has_destination(options)) courier_.emplace(options);
    thread_ = sys::thread_without_signals([this] { work(); });
}

std::shared_ptr<AuditRecordBuilder> Recorder::begin(const Job& job, const Task& task,
                                                    const std::string& action,
                                                    const std::string& session) const {
    auto hidden = task.screening.credentials;
    if (task.egress) {  // The caller may have passed one in by another way too.
        for (const auto& secret : task.egress->secrets.values) hidden.push_back(secret.value);
    }
    auto trail = std::make_shared<AuditRecordBuilder>(job, content_, session, std::move(hidden));
    if (store_) trail->agent = {job.agent, job.agent_version, job.tenant};
    trail->can_be_clean = action.empty() && task.screening.standing == Standing::provisional;
    if (log_) log_->append("start", trail->start(job, task, action, task.realm->setting()));
    return trail;
}

void Recorder::record_request(std::shared_ptr<AuditRecordBuilder> trail, NetworkRequest request) {
    if (!log_) return;
    later([&log = *log_, trail = std::move(trail), request = std::move(request)] {
        try {
            log.append("request", trail->request(request));
        } catch (const HostError&) {
            trail->gap = std::current_exception();
        }
    });
}

void Recorder::raise_incident(std::shared_ptr<AuditRecordBuilder> trail, Violation violation) {
    later([this, trail = std::move(trail), violation = std::move(violation)] { pass_on(*trail, violation); });
}

/// No step's failure keeps another from being tried. The call's end has the violation again.
void Recorder::pass_on(AuditRecordBuilder& trail, const Violation& violation) {
    const auto [fields, incident] = trail.incident(violation);
    try {
        if (log_) log_->append("incident", fields);
    } catch (const HostError&) {  // NOLINT(bugprone-empty-catch)
    }
    try {
        if (courier_) courier_->hand_over(incident);
    } catch (const std::runtime_error& error) {
        if (log_) audit::try_record_delivery(*log_, incident, "courier", 1, error.what());
    }
    try {  // Now, and not at the call's end, which the code could put off.
        if (trail.agent) store_->note(*trail.agent, {1, violation.severity}, rules_, trail.call());
        ++trail.refusals_noted;
    } catch (const Error&) {
        trail.gap = std::current_exception();
    }
}

void Recorder::note_conduct(const AuditRecordBuilder& trail, const Ending& ending,
                            const std::vector<Violation>& violations) const {
    const auto* result = std::get_if<Result>(&ending);
    const auto outcome = result != nullptr ? result->outcome : Outcome::cancelled;
    const bool was_flagged = result != nullptr && result->scan && !result->scan->findings.empty();
    agents::Conduct conduct{.refusals = outcome == Outcome::blocked && was_flagged ? 1U : 0U};
    for (const auto& violation : violations) {
        if (violation.severity == Severity::low) continue;
        conduct.refusals +=
            std::clamp<std::uint64_t>(violation.count, 1, std::numeric_limits<std::uint32_t>::max());
        conduct.worst = std::max(conduct.worst, violation.severity);
    }
    conduct.is_clean_call = trail.can_be_clean && conduct.refusals == 0 && result != nullptr && result->ok();
    conduct.refusals -= std::min(conduct.refusals, trail.refusals_noted);
    if (trail.agent && (conduct.refusals > 0 || conduct.is_clean_call))
        store_->note(*trail.agent, conduct, rules_, trail.call());
}

void Recorder::finish(std::shared_ptr<AuditRecordBuilder> trail, Ending ending,
                      std::vector<Violation> violations, std::shared_ptr<CallChannel> exchange) {
    if (auto* result = std::get_if<Result>(&ending)) result->call_id = trail->call();
    if (!log_ && !store_) return exchange->finish(std::move(ending));
    later([this, trail = std::move(trail), ending = std::move(ending), violations = std::move(violations),
           exchange = std::move(exchange)]() mutable {
        try {
            if (log_) log_->append("end", trail->end(ending, violations));
            note_conduct(*trail, ending, violations);
            if (trail->gap) std::rethrow_exception(trail->gap);
        } catch (const std::exception& error) {
            ending = std::make_exception_ptr(
                HostError{sys::format("the call ran, but its result is withheld: {}", error.what())});
        }
        exchange->finish(std::move(ending));
    });
}

void Recorder::later(std::function<void()> chore) {
    std::unique_lock lock{mutex_};
    if (closing_) {
        lock.unlock();
        return chore();
    }
    chores_.push_back(std::move(chore));
    changed_.notify_one();
}

void Recorder::work() {
    ::pthread_setname_np(::pthread_self(), "agentbox-audit");
    while (true) {
        std::unique_lock lock{mutex_};
        changed_.wait(lock, [this] { return closing_ || !chores_.empty(); });
        if (chores_.empty()) return;
        const auto chore = std::move(chores_.front());
        chores_.pop_front();
        lock.unlock();
        try {
            chore();
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): later ones may fit.
        }
    }
}

void Recorder::close() {
    {
        const std::lock_guard lock{mutex_};
        closing_ = true;
        changed_.notify_one();
    }
    if (thread_.joinable()) thread_.join();
    courier_.reset();
}

}  // namespace agentbox::host
