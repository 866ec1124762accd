#pragma once

#include <optional>

#include <agentbox/policy.hpp>
#include <agentbox/result.hpp>

#include "base/protocol/cell_messages.hpp"
#include "model/violations/rules.hpp"

namespace agentbox::host {

struct Evidence {
    std::optional<protocol::Exit> exit;  ///< Init's report, if it lived to make one.
    std::optional<Outcome> stop_reason;  ///< Why the host asked it to stop, if it did.
    bool out_of_memory = false;          ///< The kernel killed one of the cell's processes.
    bool collected = false;              ///< All its files came.
};

/// Sets the outcome and the number that goes with it, and returns a line for stderr if those do not say
/// enough. Throws where the evidence supports no verdict.
std::string give_verdict(const Evidence& evidence, const protocol::Start& start, Result& result);

/// The limits that show only once a program has ended. `lost_a_process` is for want of memory.
std::vector<protocol::Rule> limits_hit(const Result& result, const std::optional<protocol::Exit>& exit,
                                       bool lost_a_process, bool was_refused_a_fork);

/// A cell's limit is lowered to its tenant's quota. The quota is then the one to name, and to raise.
violations::Rule as_set_by(const Policy& policy, violations::Rule limit);

}  // namespace agentbox::host
