"""Makes malloc fail for one block that is larger than limits.memory. See cell/observe/large_allocations.hpp.

Init does all of that for a warm interpreter whose system calls it answers. Any other runs this as it starts.
"""

import ctypes

PROT_NONE = 0
PROT_READ_WRITE = 3
MAP_PRIVATE_ANONYMOUS = 0x22
PR_SET_SECCOMP = 22
SECCOMP_MODE_FILTER = 2
ALLOW = 0x7FFF0000
FAIL_WITH_ENOMEM = 0x5000C

# Classic BPF, and the offsets in its struct seccomp_data. The low half of a value comes first.
LOAD, IF_EQUAL, IF_GREATER, RETURN = 0x20, 0x15, 0x25, 0x06
CALL_NUMBER, CALLER, ARGUMENTS = 0, 8, 16
LONGEST_WRAPPER = 1024

# An operation, its operand, and how many instructions to skip if its test passes and if it fails.
# Only the low half of an operand is kept.
Instruction = tuple[int, int, int, int]


def refuse_if(
    number: int, wrapper: int, equal: dict[int, int], length_at: int, largest: int
) -> list[Instruction]:
    """Refuses a call with these arguments, made by the function at `wrapper`. Others skip past the end."""
    miss = -1
    program = []
    wanted = {CALL_NUMBER: number, CALLER + 4: wrapper >> 32}
    for offset, value in (wanted | {ARGUMENTS + 8 * at: value for at, value in equal.items()}).items():
        program += [(LOAD, offset, 0, 0), (IF_EQUAL, value, 0, miss)]
    program += [
        (LOAD, CALLER, 0, 0),
        (IF_GREATER, wrapper, 0, miss),
        (IF_GREATER, wrapper + LONGEST_WRAPPER, miss, 0),
        (LOAD, ARGUMENTS + 8 * length_at + 4, 0, 0),
        (IF_GREATER, largest >> 32, 3, 0),
        (IF_EQUAL, largest >> 32, 0, miss),
        (LOAD, ARGUMENTS + 8 * length_at, 0, 0),
        (IF_GREATER, largest, 0, miss),
        (RETURN, FAIL_WITH_ENOMEM, 0, 0),
    ]
    return [
        (operation, operand, rest if passes == miss else passes, rest if fails == miss else fails)
        for rest, (operation, operand, passes, fails) in zip(range(len(program))[::-1], program, strict=True)
    ]


def load_filter(libc: ctypes.CDLL, largest: int, mmap_number: int, mremap_number: int) -> None:
    """Children inherit a filter. This one matches only calls from this libc's address, which exec changes."""
    mmap, mremap = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (libc.mmap, libc.mremap))
    program = [
        *refuse_if(mmap_number, mmap, {0: 0, 2: PROT_READ_WRITE, 3: MAP_PRIVATE_ANONYMOUS}, 1, largest),
        *refuse_if(mremap_number, mremap, {}, 2, largest),
        (RETURN, ALLOW, 0, 0),
    ]
    code = (ctypes.c_uint64 * len(program))(
        *(
            operation | passes << 16 | fails << 24 | operand << 32
            for operation, operand, passes, fails in program
        )
    )
    libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (ctypes.c_uint64 * 2)(len(code), ctypes.addressof(code)))


def refuse_large_allocations(setting: str) -> None:
    """`setting` is AGENTBOX_LARGE_ALLOCATIONS. A part that the kernel refuses is left out."""
    room_for_heap, *for_filter = map(int, setting.split())
    libc = ctypes.CDLL(None)
    libc.sbrk.restype = ctypes.c_size_t
    zero = ctypes.c_long(0)
    place = ctypes.c_void_p(libc.sbrk(zero) + room_for_heap)
    libc.mmap(place, ctypes.c_size_t(1), PROT_NONE, MAP_PRIVATE_ANONYMOUS, -1, zero)
    if for_filter:
        load_filter(libc, *for_filter)
