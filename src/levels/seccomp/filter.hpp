#pragma once

#include <optional>
#include <string>

#include "base/protocol/plan.hpp"

// A call must pass two filters. Loading one costs time in proportion to its length, so the long one is
// loaded once, by the template, and each cell adds the short one.
namespace agentbox::levels {

/// Allows the calls that we know. Under `only_runtime` it leaves out memfd_create, whose files Landlock would
/// let a program execute.
std::string compile_allowlist(const protocol::CellPlan& plan);

struct CompiledDenylist {
    std::string bpf;
    std::vector<protocol::NotifiedCall> notified;
};

/// Refuses the allowed calls that a program may not make, such as those that build a cell, and notifies init
/// of those that it must see first.
CompiledDenylist compile_denylist(const protocol::CellPlan& plan);

/// For a cell's proxy: threads, reading files, and sockets that go out to the internet.
std::string compile_proxy_filter();

/// Compiles the allowlist and the denylist into the plan.
void add_filters(protocol::CellPlan& plan);

/// Returns why init cannot observe programs on this host, with a remedy on further lines. Nothing if it can.
std::optional<std::string> obstacle_to_observing();

}  // namespace agentbox::levels
