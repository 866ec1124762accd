#pragma once

#include <optional>
#include <string>
#include <vector>

#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>

#include "host/local/cell.hpp"

// From what is known of a run to its outcome. An exit code is never evidence, since the program chooses it.
namespace agentbox::host {

struct Evidence {
    std::optional<protocol::Exit> exit;  ///< Init's report, if it lived to make one.
    std::optional<Outcome> stop_reason;  ///< Why the host asked init to stop, if it did.
    bool has_all_files = false;
    bool never_started = false;  ///< It was stopped before its start, or init said why it could not go on.

    // From add_memory_evidence.
    std::optional<std::uint64_t> peak_memory{};
    bool lost_a_process = false;  ///< The kernel killed a process of the cell for want of memory.
    bool out_of_memory = false;   ///< It did, and the program did not succeed in spite of that.
};

/// Reads the cell's counters. Call it once the rest of the evidence is final.
void add_memory_evidence(Evidence& evidence, const Cell& cell, const Limits& limits);

/// Sets the outcome and the number that goes with it. Returns a line for stderr if those do not say enough.
/// Throws where the evidence supports no verdict.
std::string give_verdict(const Evidence& evidence, const protocol::Start& start, Result& result);

/// A session leaves out the limits that it survived, since its steps have each reported theirs.
enum class Survived : bool { left_out, included };

/// The limits that show only once a run has ended. Each is named as the cell's, its tenant's or the host's.
std::vector<protocol::Rule> limits_reached(const Result& result, const Evidence& evidence, const Cell& cell,
                                           const Policy& policy, Survived survived);

}  // namespace agentbox::host
