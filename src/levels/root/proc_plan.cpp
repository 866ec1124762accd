#include "levels/root/proc_plan.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <utility>

#include <agentbox/error.hpp>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/path.hpp"
#include "base/sys/text.hpp"

namespace agentbox::levels {
namespace {

// These show the reader's own namespaces, or what a system call would tell it anyway.
constexpr std::string_view left_visible = "filesystems sysvipc uptime";

// Constants that runtimes look up.
constexpr std::string_view copied_settings =
    "kernel/osrelease kernel/ostype kernel/pid_max kernel/ngroups_max kernel/cap_last_cap "
    "vm/overcommit_memory "
    "vm/max_map_count vm/mmap_min_addr fs/pipe-max-size";

std::string memory_info(const Limits& limits, const struct sysinfo& host) {
    const std::uint64_t installed = host.totalram * host.mem_unit;
    const auto total = std::min(limits.memory.value_or(ByteSize{installed}).bytes, installed) / 1024;
    std::string text;
    const auto add = [&](std::string_view keys, std::uint64_t kibibytes) {
        for (const auto key : sys::split(keys, " ")) text += sys::format("{:<16}{:>8} kB\n", key, kibibytes);
    };
    add("MemTotal: MemFree: MemAvailable:", total);
    add("Buffers: Cached: SwapCached: Active: Inactive: SwapTotal: SwapFree: Shmem: Slab: SReclaimable:", 0);
    return text;
}

/// With no /sys, glibc counts the cores here.
std::string kernel_statistics(std::size_t cores, const struct sysinfo& host) {
    constexpr std::string_view no_time = "0 0 0 0 0 0 0 0 0 0";
    std::string text = sys::format("cpu  {}\n", no_time);
    for (std::size_t core = 0; core < cores; ++core) text += sys::format("cpu{} {}\n", core, no_time);
    return text +
           sys::format("intr 0\nctxt 0\nbtime {}\nprocesses 1\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n",
                       std::time(nullptr) - host.uptime);
}

std::string first_processors(std::size_t cores) {
    const sys::Fd file{::open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC)};
    std::string text = file ? sys::read_all(file.get(), cores * 4096) : "";
    std::size_t end = 0;
    for (; cores > 0 && text.find("\n\n", end) != std::string::npos; --cores)
        end = text.find("\n\n", end) + 2;
    return text.substr(0, end);
}

}  // namespace

std::vector<protocol::Bind> plan_proc(RootPlan& root, const Limits& limits, std::size_t cores) {
    const auto proc = sys::try_status("/proc");
    if (!proc || !sys::try_status("/proc/meminfo")) {
        throw HostError{
            "cannot tell what to mask in a cell's /proc: this process sees only a part of its own."
            "\n  systemd:    ProcSubset=all"};
    }
    struct sysinfo host{};
    ::sysinfo(&host);
    std::map<std::string, std::string> stand_ins{
        {"meminfo", memory_info(limits, host)},
        {"stat", kernel_statistics(cores, host)},
        {"cpuinfo", first_processors(cores)},
        {"loadavg", "0.00 0.00 0.00 1/1 1\n"},
        {"sys/kernel/hostname", sys::format("{}\n", layout::host_name)},
    };
    for (const auto setting : sys::split(copied_settings, " ")) {
        const auto name = sys::join("sys", setting);
        if (auto value = sys::try_read_file("/proc/" + name)) stand_ins[name] = std::move(*value);
    }
    for (const auto& [name, content] : stand_ins)
        root.add_file(sys::join(layout::generated_proc, name), content);

    const auto visible = sys::split(left_visible, " ");
    std::vector<protocol::Bind> masks;
    std::map<std::string, std::string> copies;
    for (const auto& name : sys::list_folder("/proc")) {
        if (sys::leading_number(name) || std::ranges::count(visible, name) > 0) continue;
        const auto path = sys::join("/proc", name);
        const auto status = sys::try_status(path);
        if (!status || S_ISLNK(status->st_mode)) continue;
        // A cell already cannot read root-only entries, unless that mode belongs to the host's own mask.
        if ((status->st_mode & S_IRWXO) == 0 && status->st_dev == proc->st_dev) continue;
        std::string from = S_ISDIR(status->st_mode) ? layout::empty_folder : layout::empty_file;
        if (name == "sys" || stand_ins.contains(name)) from = sys::join(layout::generated_proc, name);
        // To bind a file, the kernel scans every mount under the source's mount. So bind from the previous
        // mask, which has none.
        masks.push_back({std::exchange(copies.try_emplace(from, from).first->second, path), path});
    }
    return masks;
}

}  // namespace agentbox::levels
