#pragma once

#include <filesystem>

#include <agentbox/policy.hpp>
#include <agentbox/preparation.hpp>

#include "base/protocol/plan.hpp"
#include "levels/root/root_plan.hpp"

// Each finds its engine on this host, and throws a HostError with the line that installs it. None starts it.
namespace agentbox::levels {

constexpr const char* runsc_program = "runsc";
constexpr const char* qemu_program = "qemu-system-x86_64";

protocol::EnginePlan plan_gvisor(const Policy& policy);
void adapt_root_to_gvisor(RootPlan& root, const std::filesystem::path& helpers);

/// In qemu.cpp, which has all that is particular to the VMM.
protocol::EnginePlan plan_microvm(const Policy& policy);

/// Where `prepare_microvm` leaves `kernel` and `initrd`.
std::filesystem::path microvm_folder();
void prepare_microvm(const std::filesystem::path& helpers, const ProgressCallback& tell);

}  // namespace agentbox::levels
