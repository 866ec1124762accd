#include "cell/init/memory_meter.hpp"

#include <linux/inet_diag.h>
#include <linux/kcmp.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>

#include <netlink/attr.h>
#include <netlink/msg.h>

#include "base/protocol/layout.hpp"
#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"

namespace agentbox::cell {
namespace {

constexpr std::uint64_t usual_socket_buffer = 212'992;  // The kernel's default for net.core.wmem_default.
constexpr std::uint32_t all_states = ~0U;

using MemoryFigures = std::array<std::uint32_t, SK_MEMINFO_WMEM_QUEUED + 1>;

/// Calls `visit` for each socket that the request matches. False if the kernel cannot list them.
template <class Request>
bool for_each_socket(const sys::Fd& diagnostics, const Request& request,
                     const std::function<void(nlmsghdr&)>& visit) {
    const struct {
        nlmsghdr head;
        Request body;
    } message{{sizeof message, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, request};
    if (::send(diagnostics.get(), &message, sizeof message, 0) < 0) return false;
    alignas(nlmsghdr) std::array<char, 32768> buffer;  // NOLINT(*-member-init)
    for (int size = 0;
         (size = static_cast<int>(::recv(diagnostics.get(), buffer.data(), buffer.size(), 0))) > 0;) {
        for (auto* reply = reinterpret_cast<nlmsghdr*>(buffer.data()); ::nlmsg_ok(reply, size) != 0;
             reply = ::nlmsg_next(reply, &size)) {
            if (reply->nlmsg_type == NLMSG_ERROR) return false;
            if (reply->nlmsg_type == NLMSG_DONE) return *static_cast<int*>(::nlmsg_data(reply)) == 0;
            visit(*reply);
        }
    }
    return false;
}

/// An attribute of a reply that begins with a `Head`. Zeros if it has none.
template <class Head, class Value>
Value attribute_of(nlmsghdr& reply, int type) {
    Value value{};
    ::nla_memcpy(&value, ::nlmsg_find_attr(&reply, sizeof(Head), type), sizeof value);
    return value;
}

/// Data is charged to its sender until that closes, and afterwards shows only in the receiver's queue.
std::uint64_t memory_of_unix_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held,
                                     bool only_held) {
    const unix_diag_req request{.sdiag_family = AF_UNIX,
                                .udiag_states = all_states,
                                .udiag_show = UDIAG_SHOW_MEMINFO | UDIAG_SHOW_RQLEN | UDIAG_SHOW_PEER};
    std::uint64_t sent = 0;
    std::uint64_t left_behind = 0;
    const bool is_known = for_each_socket(diagnostics, request, [&](nlmsghdr& reply) {
        if (only_held && !held.contains(static_cast<unix_diag_msg*>(::nlmsg_data(&reply))->udiag_ino)) return;
        sent += attribute_of<unix_diag_msg, MemoryFigures>(reply, UNIX_DIAG_MEMINFO)[SK_MEMINFO_WMEM_ALLOC];
        if (attribute_of<unix_diag_msg, std::uint32_t>(reply, UNIX_DIAG_PEER) == 0)
            left_behind += attribute_of<unix_diag_msg, unix_diag_rqlen>(reply, UNIX_DIAG_RQLEN).udiag_rqueue;
    });
    return is_known ? sent + left_behind : held.size() * usual_socket_buffer;
}

/// Counts only `held`. It is for a cell in the host's network, which has only Unix sockets.
std::uint64_t memory_of_own_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held) {
    return held.empty() ? 0 : memory_of_unix_sockets(diagnostics, held, true);
}

/// The bytes in the buffers of all sockets of this network namespace, even those that no process holds. If
/// the kernel cannot list them, each socket in `held` counts as full.
std::uint64_t memory_of_all_sockets(const sys::Fd& diagnostics, const std::set<ino_t>& held) {
    std::uint64_t bytes = 0;
    bool is_known = true;
    for (const std::uint8_t family : {AF_INET, AF_INET6}) {
        for (const std::uint8_t protocol : {IPPROTO_TCP, IPPROTO_UDP}) {
            const inet_diag_req_v2 request{.sdiag_family = family,
                                           .sdiag_protocol = protocol,
                                           .idiag_ext = 1U << (INET_DIAG_SKMEMINFO - 1U),
                                           .idiag_states = all_states};
            is_known &= for_each_socket(diagnostics, request, [&](nlmsghdr& reply) {
                const auto figures = attribute_of<inet_diag_msg, MemoryFigures>(reply, INET_DIAG_SKMEMINFO);
                bytes += std::uint64_t{figures[SK_MEMINFO_RMEM_ALLOC]} + figures[SK_MEMINFO_WMEM_QUEUED];
            });
        }
    }
    bytes += memory_of_unix_sockets(diagnostics, held, false);
    return is_known ? bytes : std::max(bytes, held.size() * usual_socket_buffer);
}

/// For gVisor, whose /proc has no figures for each process, but whose memory is the cell's alone.
std::uint64_t memory_of_whole_kernel() {
    struct sysinfo kernel{};
    return ::sysinfo(&kernel) == 0 ? (kernel.totalram - kernel.freeram) * kernel.mem_unit : 0;
}

/// Shared memory is on the cell's one tmpfs, whether or not its other files are.
std::uint64_t scratch_bytes() {
    struct statvfs status{};
    if (::statvfs(layout::shared_memory, &status) != 0) return 0;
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

/// After vfork, as in Python's subprocess, /proc shows all of the parent's memory for the child too.
bool shares_memory_with_parent(int proc, const std::string& process) {
    constexpr std::size_t parent_field = 4;
    constexpr std::size_t size_field = 23;
    const auto parent = static_cast<pid_t>(ProcessStat{proc, process}.number(parent_field));
    // Two processes whose first threads have exited would compare equal, but they show no size.
    return parent != ::getpid() && ::syscall(SYS_kcmp, std::stoi(process), parent, KCMP_VM, 0, 0) == 0 &&
           ProcessStat{proc, process}.number(size_field) > 0;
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
    if (!plan_.shows_process_memory()) return memory_of_whole_kernel() + scratch_bytes();
    measure_unmapped(processes);
    std::uint64_t bytes = unmapped_ + (plan_.has_namespaces() ? scratch_bytes() + system_v_bytes() : 0);
    by_process_.clear();
    for (const auto& process : processes) {
        if (process == std::to_string(::getpid()) || shares_memory_with_parent(proc_, process)) continue;
        const Mapped mapped = mapped_by(process);
        const auto share = mapped.own + (mapped.shared > 0 ? only_in_mappings_of(mapped.thread) : 0);
        by_process_[std::stoi(process)] = share;
        bytes += share;
    }
    return bytes;
}

/// Measures pipes, sockets and memfds. With many descriptors it does so less often, to take only a small
/// share of the cell's time.
void MemoryMeter::measure_unmapped(const std::vector<std::string>& processes) {
    const auto began = sys::Clock::now();
    if (began < next_unmapped_sample_) return;
    open_files_ = measure_open_files(proc_, processes);
    const auto of_sockets = plan_.has_own_network() ? memory_of_all_sockets : memory_of_own_sockets;
    unmapped_ = open_files_.pipes + of_sockets(socket_diagnostics_, open_files_.sockets);
    for (const auto& [file, bytes] : open_files_.memory_files)
        unmapped_ += input_files_.contains(file) ? 0 : bytes;
    next_unmapped_sample_ = began + (10 * (sys::Clock::now() - began));
}

/// Pages that forks share count once. If a process denies access to that figure, they count in full.
MemoryMeter::Mapped MemoryMeter::mapped_by(const std::string& process) const {
    // The first thread may have exited, and then shows nothing.
    for (const auto& name : try_list_folder(proc_, process + "/task")) {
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
        if (line.find('-') >= line.find(' ')) continue;  // Not a mapping's first line.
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

sys::Fd open_socket_diagnostics() {
    return sys::Fd{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
}

}  // namespace agentbox::cell
