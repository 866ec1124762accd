#include "host/local/verdict.hpp"

#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"

namespace agentbox::host {
namespace {

using ProgramEnding = protocol::Exit::Ending;

Outcome outcome_of(const Evidence& evidence, const protocol::Start& start) {
    const auto ending = evidence.exit ? evidence.exit->ending : ProgramEnding::stopped;
    const int value = evidence.exit ? evidence.exit->value : 0;
    // A program that races to its end after such a violation has not got away with it.
    if (ending == ProgramEnding::violation || evidence.stop_reason == Outcome::stopped)
        return Outcome::stopped;
    if (ending == ProgramEnding::stopped && evidence.stop_reason) return *evidence.stop_reason;
    if (evidence.out_of_memory || ending == ProgramEnding::over_memory) return Outcome::out_of_memory;
    if (!evidence.collected) throw HostError{"the cell was killed from outside before it could report"};
    switch (ending) {
        case ProgramEnding::exited:
            return Outcome::exited;
        case ProgramEnding::signaled:
        case ProgramEnding::over_disk:
        case ProgramEnding::over_processes:
            return Outcome::signaled;
        case ProgramEnding::not_started:
            return Outcome::not_started;
        case ProgramEnding::over_cpu:
            return Outcome::cpu_limit;
        case ProgramEnding::bad_cwd:
            throw PolicyError{
                sys::format("cwd: cannot enter {} in the cell: {}. Declare it with read, or put a file in it",
                            sys::quoted(start.cwd), sys::error_text(value))};
        default:
            throw HostError{"the cell reported an ending that nothing explains"};
    }
}

}  // namespace

std::string give_verdict(const Evidence& evidence, const protocol::Start& start, Result& result) {
    result.outcome = outcome_of(evidence, start);
    const int value = evidence.exit ? evidence.exit->value : 0;
    if (result.outcome == Outcome::exited) result.exit_code = value;
    if (result.outcome == Outcome::signaled) result.signal = value;
    if (result.outcome == Outcome::not_started) {
        result.start_errno = value;
        return sys::format("agentbox: cannot run {}: {}\n",
                           start.argv.empty() ? "the step" : sys::quoted(start.argv.front()),
                           sys::error_text(value));
    }
    if (result.outcome != Outcome::signaled || !evidence.exit ||
        evidence.exit->ending == ProgramEnding::signaled)
        return {};
    result.signal = SIGKILL;
    return sys::format("agentbox: killed for passing limits.{}\n",
                       evidence.exit->ending == ProgramEnding::over_disk ? "disk" : "processes");
}

std::vector<protocol::Rule> limits_hit(const Result& result, const std::optional<protocol::Exit>& exit,
                                       bool lost_a_process, bool was_refused_a_fork) {
    using protocol::Rule;
    const auto ending = exit ? exit->ending : ProgramEnding::stopped;
    std::vector<Rule> limits;
    if (result.outcome == Outcome::timeout) limits.push_back(Rule::timeout);
    if (result.outcome == Outcome::cpu_limit) limits.push_back(Rule::cpu_time);
    if (result.outcome == Outcome::out_of_memory || lost_a_process) limits.push_back(Rule::memory);
    if (ending == ProgramEnding::over_disk || result.signal == SIGXFSZ) limits.push_back(Rule::disk);
    if (ending == ProgramEnding::over_processes || was_refused_a_fork) limits.push_back(Rule::processes);
    return limits;
}

violations::Rule as_set_by(const Policy& policy, violations::Rule limit) {
    using violations::Rule;
    if (policy.tenants.size() != 1) return limit;
    const Quota& quota = policy.tenants.begin()->second;
    if (limit == Rule::memory && quota.memory && quota.memory == policy.limits.memory)
        return Rule::tenant_memory;
    if (limit == Rule::processes && quota.processes && quota.processes == policy.limits.processes)
        return Rule::tenant_processes;
    return limit;
}

}  // namespace agentbox::host
