#pragma once

#include <optional>
#include <string>

#include "base/protocol/plan.hpp"

// A call must pass two filters. Loading one costs time in proportion to its length, so the long one is
// loaded once, by the template, and each cell adds the short one.
namespace agentbox::levels {

/// The calls that we know. Under `only_runtime` it has no memfd_create, whose files Landlock would let a
/// program execute.
std::string compile_allowlist(const protocol::CellPlan& plan);

struct CompiledDenylist {
    std::string bpf;
    std::vector<protocol::NotifiedCall> notified;
};

/// Those of them that a program may not make, which include the calls that build a cell, and those that init
/// must see first.
CompiledDenylist compile_denylist(const protocol::CellPlan& plan);

/// For a gate of the proxy: threads, reading files, and sockets that go out to the internet.
std::string compile_gate_filter();

/// Compiles both into the plan.
void add_filters(protocol::CellPlan& plan);

/// Why init could not observe a program on this host, and on further lines what to do. Nothing if it can.
std::optional<std::string> obstacle_to_observing();

}  // namespace agentbox::levels
