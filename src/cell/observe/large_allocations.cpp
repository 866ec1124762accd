#include "cell/observe/large_allocations.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/sys/file.hpp"
#include "base/sys/format.hpp"
#include "base/sys/text.hpp"
#include "cell/init/processes.hpp"

namespace agentbox::cell {
namespace {

/// How far the heap may grow. malloc adds the free end of the heap to what it gets from brk.
std::uint64_t room_for_heap(std::uint64_t largest_allocation) {
    return largest_allocation - (std::uint64_t{1} << 20U);
}

/// Whether the mapping that begins at `address` is of a file. Shared memory has an inode too.
bool maps_a_file(int proc, pid_t thread, std::uint64_t address) {
    const auto maps = sys::try_read_file(sys::format("{}/maps", thread), proc).value_or("");
    const auto start = sys::format("{:08x}-", address);
    return std::ranges::any_of(sys::split(maps, "\n"), [&](std::string_view line) {
        if (!line.starts_with(start)) return false;
        const auto fields = sys::split(line, " ");  // Addresses, rights, offset, device, inode and name.
        return fields.size() > 4 && fields[4] != "0";
    });
}

}  // namespace

bool is_allocation_of_interpreter(const CellContext& cell, const Notification& notification) {
    if (cell.interpreter == 0) return false;
    const int proc = cell.handles.proc.get();
    // The stack's address is new at each exec, and the same in a fork.
    const auto stack_of = [proc](pid_t process) {
        constexpr std::size_t start_of_stack = 28;
        return ProcessStat{proc, std::to_string(process)}.number(start_of_stack);
    };
    const auto stack = stack_of(notification.thread());
    if (stack == 0 || stack != stack_of(cell.interpreter)) return false;
    return notification.call().nr != SYS_mremap ||
           !maps_a_file(proc, notification.thread(), notification.argument(0));
}

void bound_heap(std::uint64_t largest_allocation) {
    char* const place = static_cast<char*>(::sbrk(0)) + room_for_heap(largest_allocation);
    // Without MAP_FIXED, the page goes elsewhere if something is there already, which bounds the heap as
    // well.
    // NOLINTNEXTLINE(bugprone-unused-return-value): the interpreter works without it.
    static_cast<void>(::mmap(place, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

std::string large_allocations_variable(const protocol::CellPlan& plan, std::uint64_t largest_allocation) {
    const auto for_filter =
        plan.has_listener() ? "" : sys::format(" {} {} {}", largest_allocation, SYS_mmap, SYS_mremap);
    return sys::format("AGENTBOX_LARGE_ALLOCATIONS={}{}", room_for_heap(largest_allocation), for_filter);
}

}  // namespace agentbox::cell
