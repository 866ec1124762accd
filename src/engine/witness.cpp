#include "engine/witness.hpp"

#include <algorithm>

#include "engine/recorder.hpp"

namespace agentbox::engine {

void Witness::see(observe::Attempt attempt) {
    const bool is_incident = observe::severity_of(attempt.rule) >= Severity::high;
    const auto* first = tally_.add(std::move(attempt));
    if (first == nullptr) return;
    if (tells_caller_) exchange_->deliver(observe::to_violation(*first));
    if (is_incident && recorder_ != nullptr) recorder_->raise_incident(trail_, observe::to_violation(*first));
}

void Witness::finish(Ending ending) {
    std::vector<Violation> violations;
    std::ranges::transform(seen(), std::back_inserter(violations), observe::to_violation);
    std::ranges::stable_sort(violations, std::ranges::greater{}, &Violation::severity);
    if (auto* result = std::get_if<Result>(&ending)) result->violations = violations;
    if (recorder_ == nullptr) return exchange_->finish(std::move(ending));
    recorder_->finish(trail_, std::move(ending), std::move(violations), exchange_);
}

}  // namespace agentbox::engine
