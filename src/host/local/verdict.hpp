#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>

#include "host/local/cell.hpp"

// Decides a run's outcome from the evidence. An exit code is never evidence, since the program chooses it.
namespace agentbox::host {

struct Evidence {
    std::optional<protocol::Exit> exit;   ///< Init's report, if it lived to make one.
    std::optional<Outcome> stop_reason;   ///< Why the host asked init to stop, if it did.
    std::optional<Outcome> passed_limit;  ///< Set if the run had used up its time when it ended.
    bool has_all_files = false;
    bool never_started = false;  ///< The run was stopped before it started, or init reported a failure.

    // From add_memory_evidence.
    std::optional<std::uint64_t> peak_memory{};
    bool lost_a_process = false;  ///< A process of the cell was killed for want of memory.
    bool out_of_memory = false;   ///< As `lost_a_process`, and the program did not succeed.
};

/// Reads the cell's counters. Call it once the rest of the evidence is final.
void add_memory_evidence(Evidence& evidence, const Cell& cell, const Limits& limits);

/// Sets the outcome and its exit code, signal or errno. Returns a line for stderr if those need explaining.
/// Throws if the evidence supports no verdict.
std::string give_verdict(const Evidence& evidence, const protocol::Start& start, Result& result);

/// Whether to report limits that a run hit but survived. A session does not: its steps already have.
enum class WhichLimits : bool { only_fatal, all };

/// The limits that show only once a run has ended. Each is named as the cell's, its tenant's or the host's.
std::vector<protocol::Rule> limits_reached(const Result& result, const Evidence& evidence, const Cell& cell,
                                           const Policy& policy, WhichLimits which);

}  // namespace agentbox::host
