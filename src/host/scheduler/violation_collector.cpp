#include "host/scheduler/violation_collector.hpp"

#include <algorithm>

#include "host/scheduler/recorder.hpp"

namespace agentbox::host {

void ViolationCollector::notify(const Violation& violation) {
    if (notifies_caller_) channel_->deliver(violation);
    if (violation.severity >= Severity::high && recorder_ != nullptr)
        recorder_->raise_incident(records_, violation);
}

void ViolationCollector::add(violations::Attempt attempt) {
    violations::severity_of(attempt.rule);  // Throws for an unknown rule, which must not reach the tally.
    if (const auto* first = attempts_.add(std::move(attempt))) notify(violations::to_violation(*first));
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
    for (const auto& attempt : attempts()) violations.push_back(violations::to_violation(attempt));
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
