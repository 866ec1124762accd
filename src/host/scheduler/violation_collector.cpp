#include "host/scheduler/violation_collector.hpp"

#include <algorithm>

#include "host/scheduler/recorder.hpp"

namespace agentbox::host {
namespace {

template <class Value>
std::string spelled_limit(const std::optional<Value>& limit) {
    using agentbox::to_string;
    using std::to_string;
    return limit ? to_string(*limit) : "";
}

/// Empty for a rule that is not a limit, or that has no value.
std::string value_of_limit(violations::Rule rule, const Policy& policy, std::optional<Duration> timeout) {
    using violations::Rule;
    // A policy that was narrowed for a tenant has only that tenant's quota.
    const Quota* quota = policy.tenants.size() == 1 ? &policy.tenants.begin()->second : nullptr;
    switch (rule) {
        case Rule::timeout:
            return spelled_limit(timeout);
        case Rule::cpu_time:
            return spelled_limit(policy.limits.cpu_time);
        case Rule::memory:
            return spelled_limit(policy.limits.memory);
        case Rule::disk:
            return spelled_limit(policy.limits.disk);
        case Rule::processes:
            return spelled_limit(policy.limits.processes);
        case Rule::open_files:
            return spelled_limit(policy.limits.open_files);
        case Rule::output:
            return spelled_limit(policy.limits.output);
        case Rule::session_idle:
            return spelled_limit(policy.limits.session_idle);
        case Rule::session_lifetime:
            return spelled_limit(policy.limits.session_lifetime);
        case Rule::request_rate:
            return spelled_limit(policy.network.rate);
        case Rule::connections:
            return spelled_limit(policy.network.connections);
        case Rule::upload:
            return spelled_limit(policy.network.upload);
        case Rule::download:
            return spelled_limit(policy.network.download);
        case Rule::tenant_memory:
            return quota != nullptr ? spelled_limit(quota->memory) : "";
        case Rule::tenant_processes:
            return quota != nullptr ? spelled_limit(quota->processes) : "";
        default:
            return {};
    }
}

}  // namespace

Violation ViolationCollector::violation_for(const violations::Attempt& attempt) const {
    return violations::to_violation(
        attempt, policy_ != nullptr ? value_of_limit(attempt.rule, *policy_, timeout_) : "");
}

void ViolationCollector::notify(const Violation& violation) {
    if (notifies_caller_) channel_->deliver(violation);
    if (violation.severity >= Severity::high && recorder_ != nullptr)
        recorder_->raise_incident(records_, violation);
}

void ViolationCollector::add(violations::Attempt attempt) {
    violations::severity_of(attempt.rule);  // Throws for an unknown rule, which must not reach the tally.
    if (const auto* first = attempts_.add(std::move(attempt))) notify(violation_for(*first));
}

void ViolationCollector::add(Violation violation) {
    constexpr std::ptrdiff_t most_of_a_severity = 1000;  // More than an honest server's tally holds.
    const auto same = std::ranges::find_if(reported_, [&](const Violation& each) {
        return std::tie(each.kind, each.target, each.severity, each.hint) ==
               std::tie(violation.kind, violation.target, violation.severity, violation.hint);
    });
    if (same != reported_.end()) {
        same->count = violation.count;
    } else if (std::ranges::count(reported_, violation.severity, &Violation::severity) < most_of_a_severity) {
        notify(reported_.emplace_back(std::move(violation)));
    }
}

void ViolationCollector::add(const NetworkRequest& request) {
    // Refusals have room of their own, so that a flood of other requests cannot hide them.
    if (requests_.size() < bounds::requests - (request.allowed ? bounds::requests / 10 : 0)) {
        requests_.push_back(request);
    } else {
        ++requests_omitted_;
    }
    if (recorder_ != nullptr) recorder_->record_request(records_, request);
}

void ViolationCollector::finish(Ending ending) {
    auto violations = std::move(reported_);
    for (const auto& attempt : attempts()) violations.push_back(violation_for(attempt));
    std::ranges::stable_sort(violations, std::greater{}, &Violation::severity);
    if (auto* result = std::get_if<Result>(&ending)) {
        result->violations = violations;
        result->requests = std::move(requests_);
        result->requests_omitted += requests_omitted_;
        if (scan_) result->scan = std::move(scan_);
    }
    if (recorder_ == nullptr) return channel_->finish(std::move(ending));
    recorder_->finish(records_, std::move(ending), std::move(violations), channel_);
}

}  // namespace agentbox::host
