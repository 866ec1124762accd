#include "host/local/verdict.hpp"

#include <csignal>

#include "base/sys/check.hpp"
#include "base/sys/errors.hpp"

namespace agentbox::host {
namespace {

using cgroups::LimitOwner;
using protocol::Rule;
using ProgramEnding = protocol::Exit::Ending;

/// Whether the cell's limit was lowered to its tenant's quota. If so, the report names the quota, since that
/// is the setting to raise.
template <class Value>
bool is_set_by_quota(const Policy& policy, Value Limits::* limit, Value Quota::* quota) {
    if (policy.tenants.size() != 1) return false;
    const Value& most = policy.tenants.begin()->second.*quota;
    return most && most == policy.limits.*limit;
}

Outcome outcome_of(const Evidence& evidence, const protocol::Start& start) {
    const auto ending = evidence.exit ? evidence.exit->ending : ProgramEnding::stopped;
    const int value = evidence.exit ? evidence.exit->value : 0;
    // A program that exits before the stop reaches it still counts as stopped.
    if (ending == ProgramEnding::violation || evidence.stop_reason == Outcome::stopped)
        return Outcome::stopped;
    if (ending == ProgramEnding::stopped && evidence.stop_reason) return *evidence.stop_reason;
    if (evidence.out_of_memory || ending == ProgramEnding::over_memory) return Outcome::out_of_memory;
    if (!evidence.has_all_files) throw HostError{"the cell was killed from outside before it could report"};
    if (evidence.passed_limit && (ending == ProgramEnding::exited || ending == ProgramEnding::signaled))
        return *evidence.passed_limit;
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
        const char* step = start.action == protocol::Action::python ? "Python" : "the step";
        return sys::format("agentbox: cannot run {}: {}\n",
                           start.argv.empty() ? step : sys::quoted(start.argv.front()),
                           sys::error_text(value));
    }
    if (result.outcome != Outcome::signaled || !evidence.exit ||
        evidence.exit->ending == ProgramEnding::signaled)
        return {};
    result.signal = SIGKILL;
    return sys::format("agentbox: killed for passing limits.{}\n",
                       evidence.exit->ending == ProgramEnding::over_disk ? "disk" : "processes");
}

void add_memory_evidence(Evidence& evidence, const Cell& cell, const Limits& limits) {
    const auto& exit = evidence.exit;
    const bool succeeded =
        exit && exit->ending == ProgramEnding::exited && exit->value == 0 && evidence.has_all_files;
    const auto peak = evidence.peak_memory = cell.counters->peak_memory();
    // Reading the count of kills takes time, so it is skipped where there cannot have been one.
    const bool was_near_limit =
        !peak || cell.counters->has_tenant() || *peak > limits.memory.value_or(ByteSize{}).bytes / 2;
    evidence.lost_a_process =
        (exit && exit->lost_a_process) ||
        ((!succeeded || was_near_limit) && cell.counters->memory_kills() > cell.memory_kills_before);
    evidence.out_of_memory = evidence.lost_a_process && !succeeded;
}

std::vector<Rule> limits_reached(const Result& result, const Evidence& evidence, const Cell& cell,
                                 const Policy& policy, WhichLimits which) {
    const cgroups::Counters& counters = *cell.counters;
    const bool was_refused_a_fork = counters.refused_forks() > cell.refused_forks_before ||
                                    (counters.has_tenant() && counters.limit_counts().tenant_processes >
                                                                  cell.limit_counts_before.tenant_processes);
    const auto ending = evidence.exit ? evidence.exit->ending : ProgramEnding::stopped;
    const bool includes_nonfatal = which == WhichLimits::all;

    std::vector<Rule> limits;
    if (result.outcome == Outcome::timeout) limits.push_back(Rule::timeout);
    if (result.outcome == Outcome::cpu_limit) limits.push_back(Rule::cpu_time);
    if (result.outcome == Outcome::out_of_memory || (evidence.lost_a_process && includes_nonfatal)) {
        const bool was_by_kernel =
            evidence.lost_a_process && !(evidence.exit && evidence.exit->lost_a_process);
        const auto holder =
            was_by_kernel ? counters.memory_limit_owner(cell.limit_counts_before) : LimitOwner::cell;
        const bool is_tenant_limit =
            holder == LimitOwner::tenant || is_set_by_quota(policy, &Limits::memory, &Quota::memory);
        const Rule own = is_tenant_limit ? Rule::tenant_memory : Rule::memory;
        limits.push_back(holder == LimitOwner::host ? Rule::host_memory : own);
    }
    // Only a cell with no mounts of its own has limits.disk as a limit on each file's size.
    const bool wrote_too_large_a_file = result.signal == SIGXFSZ && cell.enforced.namespaces.empty();
    if (ending == ProgramEnding::over_disk || wrote_too_large_a_file) limits.push_back(Rule::disk);
    if (ending == ProgramEnding::over_processes || (was_refused_a_fork && includes_nonfatal)) {
        const bool is_tenant_limit =
            (was_refused_a_fork && counters.process_limit_owner() == LimitOwner::tenant) ||
            is_set_by_quota(policy, &Limits::processes, &Quota::processes);
        limits.push_back(is_tenant_limit ? Rule::tenant_processes : Rule::processes);
    }
    return limits;
}

}  // namespace agentbox::host
