#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace agentbox::levels::seccomp {

/// The action for each system call by its number. It is empty for one whose arguments decide.
using ActionsByNumber = std::map<std::uint32_t, std::optional<std::uint32_t>>;

/// Returns BPF that finds a call's action by a binary search over runs of numbers. It runs on past its end
/// for a call with no action, a number above those listed, or another ABI, so a whole filter must follow it.
///
/// libseccomp takes over a millisecond to compile a few hundred numbers, and tests each alone. That also
/// makes each load slow, since the kernel then runs the filter once for every number.
std::string search_by_number(const ActionsByNumber& actions, std::uint32_t otherwise, std::uint32_t abi);

}  // namespace agentbox::levels::seccomp
