#include "engine/witness.hpp"

#include "engine/recorder.hpp"

namespace agentbox::engine {

void Witness::see(observe::Attempt attempt) {
    const bool is_incident = observe::severity_of(attempt.rule) >= Severity::high;
    const auto* first = tally_.add(std::move(attempt));
    if (first == nullptr) return;
    if (tells_caller_) exchange_->deliver(observe::to_violation(*first));
    if (is_incident && recorder_ != nullptr) recorder_->raise_incident(trail_, observe::to_violation(*first));
}

void Witness::see(const NetworkRequest& request) {
    // Refusals have room of their own, so that a flood of other requests cannot hide them.
    if (requests_.size() < bounds::requests - (request.allowed ? bounds::requests / 10 : 0)) {
        requests_.push_back(request);
    } else {
        ++requests_omitted_;
    }
    if (recorder_ != nullptr) recorder_->record_request(trail_, request);
}

void Witness::finish(Ending ending) {
    std::vector<Violation> violations;
    for (const auto severity : {Severity::critical, Severity::high, Severity::low}) {
        for (const auto& attempt : seen()) {
            if (observe::severity_of(attempt.rule) == severity)
                violations.push_back(observe::to_violation(attempt));
        }
    }
    if (auto* result = std::get_if<Result>(&ending)) {
        result->violations = violations;
        result->requests = std::move(requests_);
        result->requests_omitted = requests_omitted_;
        result->scan = std::move(scan_);
    }
    if (recorder_ == nullptr) return exchange_->finish(std::move(ending));
    recorder_->finish(trail_, std::move(ending), std::move(violations), exchange_);
}

}  // namespace agentbox::engine
