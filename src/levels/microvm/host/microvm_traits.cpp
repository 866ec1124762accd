// The microvm level. All that is particular to QEMU is in this file.

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/poll_set.hpp"
#include "base/sys/process.hpp"
#include "base/sys/text.hpp"
#include "levels/microvm/host/guest_kernel.hpp"
#include "levels/root/compile.hpp"
#include "levels/root/discovery.hpp"
#include "levels/root/runtimes.hpp"
#include "levels/traits.hpp"

namespace agentbox::levels {
namespace {

constexpr const char* kvm_device = "/dev/kvm";
constexpr const char* kernel = "/run/.agentbox/kernel";
constexpr const char* initrd = "/run/.agentbox/initrd";

constexpr std::uint64_t mebibytes_for_kernel = 192;  // Plus 1/32 of the cell's memory, for its tables.
constexpr std::uint64_t mebibytes_for_vmm = 384;
constexpr std::uint64_t vmm_threads = 128;
constexpr std::size_t most_cores = 64;

/// Measures the host's TSC rate for an emulated guest, whose own calibration can hang on a busy host.
std::uint64_t cycles_per_millisecond() {
#ifdef __x86_64__
    static const auto rate = [] {
        const auto began = sys::Clock::now();
        const auto first = __builtin_ia32_rdtsc();
        std::this_thread::sleep_for(std::chrono::milliseconds{50});
        const auto cycles = static_cast<double>(__builtin_ia32_rdtsc() - first);
        return std::llround(cycles /
                            std::chrono::duration<double, std::milli>{sys::Clock::now() - began}.count());
    }();
    return rate;
#else
    return 0;
#endif
}

/// Checks /dev/kvm without opening it. Returns its group, if a root host's cells need that to open it.
std::optional<unsigned> check_kvm() {
    const auto status = sys::try_status(kvm_device);
    if (!status || !S_ISCHR(status->st_mode) || status->st_rdev != makedev(10, 232))
        throw HostError{
            "a microvm needs KVM, and this host has no /dev/kvm.\n  Turn on virtualization in its firmware, "
            "or nested virtualization "
            "in its cloud."};
    const auto is_open_to = [&](mode_t bits) { return (status->st_mode & bits) == bits; };
    const bool is_root = ::geteuid() == 0;
    if (is_root ? is_open_to(S_IROTH | S_IWOTH) : ::access(kvm_device, R_OK | W_OK) == 0) return std::nullopt;
    if (is_root && status->st_gid != 0 && is_open_to(S_IRGRP | S_IWGRP)) return status->st_gid;
    throw HostError{
        is_root ? "only root may open /dev/kvm, and a VMM is never root.\n  Run: chgrp kvm /dev/kvm && chmod "
                  "660 /dev/kvm"
                : "this user may not open /dev/kvm.\n  Run: sudo adduser $USER kvm, and log in again."};
}

std::size_t cores_of_vm(const Limits& limits) {
    const auto cores = std::min(sys::usable_cores(), most_cores);
    return limits.cpus ? std::clamp<std::size_t>(std::llround(std::ceil(*limits.cpus)), 1, cores) : cores;
}

std::vector<std::string> command_for(const std::string& program, bool is_emulated, std::size_t cores,
                                     std::uint64_t mebibytes) {
    // Under KVM, a guest with no RTC spends a second looking for one, and the host's SGX crashes QEMU 8.
    // Without VMX and SVM it cannot reach the host's nested virtualization.
    // Some builds default to SeaBIOS, whose ACPI tables are at the top of memory, where QEMU puts the initrd.
    auto options = sys::format(
        "-machine microvm,rtc=on -bios qboot.rom -accel {} -smp {} -m {}M -kernel {} -initrd {} "
        "-nodefaults -no-user-config -no-reboot -display none -nic none -serial stdio "
        "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny "
        "-chardev socket,id=line,fd={} -device virtio-serial-device,max_ports=2 -device "
        "virtserialport,chardev=line",
        is_emulated ? "tcg,tb-size=128 -cpu max" : "kvm -cpu host,-sgx,-vmx,-svm", cores, mebibytes, kernel,
        initrd, layout::engine_channel);
    for (const auto& [tag, folder] : layout::guest_shares) {
        options += sys::format(
            " -fsdev local,id={0},path={1},security_model=none,readonly=on,multidevs=remap"
            " -device virtio-9p-device,fsdev={0},mount_tag={0}",
            tag, folder);
    }
    std::vector<std::string> argv{program};
    for (const auto word : sys::split(options, " ")) argv.emplace_back(word);
    const auto emulation = is_emulated
                               ? sys::format(" tsc_early_khz={} tsc=reliable no_timer_check mitigations=off",
                                             cycles_per_millisecond())
                               : "";
    // Without overcommit, a program whose static data is larger than the VM would die as if it had crashed.
    argv.insert(
        argv.end(),
        {"-append", sys::format("console=ttyS0 loglevel=0 panic=-1 reboot=t pci=off cryptomgr.notests "
                                "sysctl.vm.overcommit_memory=1{} -- {} microvm",
                                emulation, sys::joined(layout::guest_command, " "))});
    return argv;
}

protocol::EnginePlan plan_microvm(const Policy& policy) {
#ifndef __x86_64__
    throw HostError{"a microVM needs an x86-64 host"};
#endif
    const auto qemu = find_program(microvm_traits.engine_program);
    if (!qemu)
        throw HostError{
            "QEMU was not found.\n  Run: sudo apt-get install qemu-system-x86, then: agentbox prepare "
            "microvm"};
    const auto prepared = microvm_folder();
    if (!sys::try_status(prepared))
        throw HostError{"the microVM's kernel is not ready.\n  Run: agentbox prepare microvm"};
    const bool is_emulated = policy.microvm.accelerator == Accelerator::emulated;
    const auto group = is_emulated ? std::nullopt : check_kvm();

    auto root = base_root();
    expose_installation(root, *qemu);
    root.add_bind(kernel, prepared / "kernel");
    root.add_bind(initrd, prepared / "initrd");
    if (!is_emulated) root.add_device(kvm_device);
    const auto for_cell = policy.limits.memory.value_or(ByteSize{}).bytes / mebibytes(1).bytes;
    const auto for_vm = for_cell + (for_cell / 32) + mebibytes_for_kernel;
    const auto cores = cores_of_vm(policy.limits);
    return {.kind = protocol::EnginePlan::Kind::microvm,
            .argv = command_for(*qemu, is_emulated, cores, for_vm),
            .root = root.entries(),
            .memory = mebibytes(for_vm + mebibytes_for_vmm).bytes,
            .tasks = vmm_threads + cores,
            .group = group};
}

void complete_microvm_plan(protocol::Plan& plan, const Policy& policy, RootPlan root,
                           const std::filesystem::path& /*helpers*/) {
    plan_mounts(plan, policy, std::move(root));
    plan.engine = plan_microvm(policy);
}

void check_microvm_policy(const Policy& policy) {
    microvm_traits.refuse_if(!policy.limits.memory, "limits.memory", "needs one, to size the VM");
}

}  // namespace

constexpr Traits microvm_traits{
    .level = Isolation::microvm,
    .runs_natively = false,
    .takes_descriptors = false,
    .has_debuggers = true,
    .engine_program = "qemu-system-x86_64",
    .check_policy = check_microvm_policy,
    .complete_plan = complete_microvm_plan,
};

}  // namespace agentbox::levels
