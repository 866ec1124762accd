#include "cell/init/memory_meter.hpp"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/census.hpp"
#include "cell/init/socket_memory.hpp"

namespace agentbox::cell {
namespace {

/// Its /proc has no figures for each process, but its memory is the cell's alone.
std::uint64_t memory_of_gvisor() {
    struct sysinfo kernel{};
    return ::sysinfo(&kernel) == 0 ? (kernel.totalram - kernel.freeram) * kernel.mem_unit : 0;
}

std::uint64_t scratch_bytes() {
    struct statvfs status{};
    if (::statvfs(layout::workspace, &status) != 0) return 0;
    return (status.f_blocks - status.f_bfree) * status.f_frsize;
}

/// Segments, messages and semaphores, of the cell's own IPC namespace.
std::uint64_t system_v_bytes() {
    constexpr std::uint64_t smallest_object = 64;  // A semaphore, or the head of a message.
    shm_info segments{};
    msginfo messages{};
    seminfo semaphores{};
    ::shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&segments));
    ::msgctl(0, MSG_INFO, reinterpret_cast<msqid_ds*>(&messages));
    ::semctl(0, 0, SEM_INFO, &semaphores);
    return ((segments.shm_rss + segments.shm_swp) * ::sysconf(_SC_PAGESIZE)) + messages.msgtql +
           (smallest_object * messages.msgmap) + (smallest_object * semaphores.semaem);
}

std::uint64_t sum_of(std::string_view text, std::initializer_list<std::string_view> keys) {
    std::uint64_t kibibytes = 0;
    for (const auto key : keys) kibibytes += sys::keyed_number(text, key).value_or(0);
    return kibibytes * 1024;
}

}  // namespace

void MemoryMeter::exempt(const sys::Fd& input_file) {
    if (plan_.watchdog) input_files_.insert(sys::status_of(input_file.get()).st_ino);
}

std::uint64_t MemoryMeter::measure(const std::vector<std::string>& processes) {
    if (plan_.gvisor == protocol::CellPlan::Gvisor::inside) return memory_of_gvisor() + scratch_bytes();
    measure_unmapped(processes);
    std::uint64_t bytes = unmapped_ + (plan_.process ? 0 : scratch_bytes() + system_v_bytes());
    for (const auto& process : processes) {
        if (process == std::to_string(::getpid())) continue;
        const Mapped mapped = mapped_by(process);
        bytes += mapped.own + (mapped.shared > 0 ? only_in_mappings_of(mapped.thread) : 0);
    }
    return bytes;
}

/// With many descriptors it looks less often, so that looking takes a small share of the cell's time.
void MemoryMeter::measure_unmapped(const std::vector<std::string>& processes) {
    const auto began = sys::Clock::now();
    if (began < next_look_at_unmapped_) return;
    open_files_ = measure_open_files(proc_, processes);
    const auto of_sockets = plan_.process ? memory_of_own_sockets : memory_of_all_sockets;
    unmapped_ = open_files_.pipes + of_sockets(socket_diagnostics_, open_files_.sockets);
    for (const auto& [file, bytes] : open_files_.memory_files)
        unmapped_ += input_files_.contains(file) ? 0 : bytes;
    next_look_at_unmapped_ = began + (10 * (sys::Clock::now() - began));
}

/// Pages that forks share count once. A process can refuse that figure, and then they count in full.
MemoryMeter::Mapped MemoryMeter::mapped_by(const std::string& process) const {
    for (const auto& name :
         names_in(proc_, process + "/task")) {  // The first may have exited, and shows nothing.
        const auto thread = sys::format("{}/task/{}/", process, name);
        const auto rollup = sys::try_read_file(thread + "smaps_rollup", proc_).value_or("");
        if (const auto own = sum_of(rollup, {"Pss_Anon:", "SwapPss:"}))
            return {own, sum_of(rollup, {"Pss_Shmem:"}), thread};
        const auto status = sys::try_read_file(thread + "status", proc_).value_or("");
        if (const auto all = sum_of(status, {"RssAnon:", "VmSwap:", "RssShmem:"})) return {all};
    }
    return {};
}

/// Shared memory that is not counted as a file or segment already: it is anonymous, or its file was closed.
std::uint64_t MemoryMeter::only_in_mappings_of(const std::string& thread) const {
    const auto maps = sys::try_read_file(thread + "smaps", proc_).value_or("");
    std::uint64_t bytes = 0;
    bool counts = false;
    for (const auto line : sys::split(maps, "\n")) {
        if (counts) bytes += sum_of(line, {"Pss:"});
        if (line.find('-') >= line.find(' ')) continue;  // It does not begin a mapping.
        const auto fields = sys::split(line, " ");       // Addresses, rights, offset, device, inode and name.
        counts = false;
        if (fields.size() < 6 || !fields[1].ends_with('s')) continue;
        const ino_t file = sys::leading_number(fields[4]).value_or(0);
        counts = fields[5] == "/dev/zero" || fields[5].starts_with("[anon_shmem:") ||
                 (fields[5].starts_with("/memfd:") && !open_files_.memory_files.contains(file) &&
                  !input_files_.contains(file));
    }
    return bytes;
}

}  // namespace agentbox::cell
