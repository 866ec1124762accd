#include "host/scheduler/recorder.hpp"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <limits>

#include "base/launcher/helper_process.hpp"
#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"
#include "base/sys/format.hpp"
#include "base/sys/process.hpp"

namespace agentbox::host {
namespace {

constexpr auto time_to_take = std::chrono::seconds{1};
constexpr auto time_to_start = std::chrono::minutes{1};

}  // namespace

AlertSender::AlertSender(const Options& options)
    : destinations_{options.webhook.url,
                    options.webhook.secret,
                    options.webhook.ca,
                    options.syslog,
                    options.audit_log.path,
                    options.audit_log.key,
                    options.audit_log.rotate_at.bytes} {
    start();
}

void AlertSender::start() {
    hang_up();
    launcher::Helper helper = launcher::start_helper("agentbox-alerts");
    // The helper carries on in a detached child, so this wait is short.
    sys::retry([&] { return ::waitpid(helper.pid, nullptr, 0); });
    channel_ = {std::move(helper.socket), protocol::Peer::trusted};
    channel_.send(destinations_);
    const auto reply = sys::wait_for(channel_.fd(), POLLIN, time_to_start) ? channel_.await() : std::nullopt;
    if (reply && std::holds_alternative<protocol::AlertsReady>(*reply)) return;
    hang_up();
    if (reply) std::rethrow_exception(protocol::to_exception(std::get<protocol::Failure>(*reply)));
    throw HostError{"agentbox-alerts did not start. It needs OpenSSL 3; install libssl3"};
}

void AlertSender::hand_over(const protocol::Incident& incident) {
    if (try_send(incident)) return;
    start();
    if (!try_send(incident)) throw HostError{"agentbox-alerts is not taking incidents"};
}

bool AlertSender::try_send(const protocol::ToAlerts& message) {
    if (channel_.fd() < 0 || !channel_.fill()) return false;
    channel_.post(message);
    for (channel_.flush(); channel_.unsent() > 0; channel_.flush()) {
        if (!sys::wait_for(channel_.fd(), POLLOUT, time_to_take)) return false;
    }
    return true;
}

void AlertSender::hang_up() {
    ::shutdown(channel_.release().get(), SHUT_RDWR);  // Unlike close, it works while a fork holds a copy.
}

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
    if (has_destination(options)) alerts_.emplace(options);
    thread_ = sys::thread_without_signals([this] { work(); });
}

std::shared_ptr<AuditRecordBuilder> Recorder::begin(const CallStart& call,
                                                    std::vector<std::string> secret_values) const {
    // The caller may also have put a secret in the job itself, so the records are masked for those too.
    auto hidden = call.screening.credentials;
    std::ranges::move(secret_values, std::back_inserter(hidden));
    const auto names = detail::names_of(call.job);
    auto records =
        std::make_shared<AuditRecordBuilder>(names, content_, call.label.session_id, std::move(hidden));
    if (store_) records->agent = agent_of(names);
    records->counts_toward_promotion =
        call.label.action.empty() && call.screening.standing == Standing::provisional;
    if (log_) log_->append("start", records->start(call));
    return records;
}

void Recorder::record_request(std::shared_ptr<AuditRecordBuilder> records, NetworkRequest request) {
    if (!log_) return;
    later([&log = *log_, records = std::move(records), request = std::move(request)] {
        try {
            log.append("request", records->request(request));
        } catch (const HostError&) {
            records->write_error = std::current_exception();
        }
    });
}

void Recorder::raise_incident(std::shared_ptr<AuditRecordBuilder> records, Violation violation) {
    later([this, records = std::move(records), violation = std::move(violation)] {
        record_incident(*records, violation);
    });
}

/// Logs the incident, sends the alert and updates the agent's standing. Each is tried even if another fails.
/// The call's end record repeats the violation.
void Recorder::record_incident(AuditRecordBuilder& records, const Violation& violation) {
    const auto [fields, incident] = records.incident(violation);
    try {
        if (log_) log_->append("incident", fields);
    } catch (const HostError&) {  // NOLINT(bugprone-empty-catch)
    }
    try {
        if (alerts_) alerts_->hand_over(incident);
    } catch (const std::runtime_error& error) {
        // The log's format has always called the alert helper "courier".
        if (log_) audit::try_record_delivery(*log_, incident, "courier", 1, error.what());
    }
    try {  // Now, and not at the call's end, which the code could put off.
        if (records.agent) store_->note(*records.agent, {1, violation.severity}, rules_, records.call_id());
        ++records.refusals_noted;
    } catch (const Error&) {
        records.write_error = std::current_exception();
    }
}

void Recorder::note_outcome(const AuditRecordBuilder& records, const Ending& ending,
                            const std::vector<Violation>& violations) const {
    const auto* result = std::get_if<Result>(&ending);
    const auto outcome = result != nullptr ? result->outcome : Outcome::cancelled;
    const bool was_flagged = result != nullptr && result->scan && !result->scan->findings.empty();
    agents::CallOutcome outcome_for_agent{.refusals = outcome == Outcome::blocked && was_flagged ? 1U : 0U};
    for (const auto& violation : violations) {
        if (violation.severity == Severity::low) continue;
        outcome_for_agent.refusals +=
            std::clamp<std::uint64_t>(violation.count, 1, std::numeric_limits<std::uint32_t>::max());
        outcome_for_agent.worst = std::max(outcome_for_agent.worst, violation.severity);
    }
    outcome_for_agent.is_clean_call = records.counts_toward_promotion && outcome_for_agent.refusals == 0 &&
                                      result != nullptr && result->ok();
    outcome_for_agent.refusals -= std::min(outcome_for_agent.refusals, records.refusals_noted);
    if (records.agent && (outcome_for_agent.refusals > 0 || outcome_for_agent.is_clean_call))
        store_->note(*records.agent, outcome_for_agent, rules_, records.call_id());
}

void Recorder::finish(std::shared_ptr<AuditRecordBuilder> records, Ending ending,
                      std::vector<Violation> violations, std::shared_ptr<CallChannel> channel) {
    if (auto* result = std::get_if<Result>(&ending)) result->call_id = records->call_id();
    if (!log_ && !store_) return channel->finish(std::move(ending));
    later([this, records = std::move(records), ending = std::move(ending), violations = std::move(violations),
           channel = std::move(channel)]() mutable {
        try {
            if (log_) log_->append("end", records->end(ending, violations));
            note_outcome(*records, ending, violations);
            if (records->write_error) std::rethrow_exception(records->write_error);
        } catch (const std::exception& error) {
            ending = std::make_exception_ptr(
                HostError{sys::format("the call ran, but its result is withheld: {}", error.what())});
        }
        channel->finish(std::move(ending));
    });
}

void Recorder::later(std::function<void()> task) {
    std::unique_lock lock{mutex_};
    if (closing_) {
        lock.unlock();
        return task();
    }
    tasks_.push_back(std::move(task));
    changed_.notify_one();
}

void Recorder::work() {
    ::pthread_setname_np(::pthread_self(), "agentbox-audit");
    while (true) {
        std::unique_lock lock{mutex_};
        changed_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
        if (tasks_.empty()) return;
        const auto task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        try {
            task();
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
    alerts_.reset();
}

}  // namespace agentbox::host
