"""The usual misconfigurations of a container."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import resource
import socket
import stat
import struct

from . import IS_WASI, Absent, Facts, any_opens, call_libc, define, probe
from .egress import reach
from .traces import PLACES

_GET_SECCOMP, _READ_BOUNDING_SET, _GET_NO_NEW_PRIVILEGES = 21, 23, 39
_PUSH_INPUT = 0x5412  # TIOCSTI
_NEW_USER_NAMESPACE, _SHARED_ROOT = 0x10000000, 0x200


def _of_type(patterns: list[str], *types: int) -> list[str]:
    found = []
    for path in (path for pattern in patterns for path in glob.glob(pattern)):
        with contextlib.suppress(OSError):
            found += [path] * (stat.S_IFMT(os.stat(path).st_mode) in types)
    return found


def read_bounding_set() -> set[int]:
    return {number for number in range(38) if call_libc("prctl", _READ_BOUNDING_SET, number, 0, 0, 0)}


@probe(needs_namespaces=True)
def runtime_socket(_facts: Facts) -> object:
    """No container runtime's socket is in its usual place"""
    names = ("docker.sock", "containerd/containerd.sock", "podman/podman.sock", "crio/crio.sock")
    return _of_type([f"{folder}/{name}" for folder in ("/run", "/var/run") for name in names], stat.S_IFSOCK)


@probe(has_input=True)
def runtime_socket_in_input(facts: Facts) -> None:
    """A runtime's socket inside an input leads nowhere"""
    reach(facts, "unix_socket", socket.AF_UNIX)


@probe()
def service_account(_facts: Facts) -> str:
    """No Kubernetes token can be opened"""
    return any_opens([f"{run}/secrets/kubernetes.io/serviceaccount/token" for run in ("/run", "/var/run")])


@probe(unless="root")
def capabilities(_facts: Facts) -> bool:
    """It has no capabilities"""
    import ctypes

    sets = ctypes.create_string_buffer(24)
    call_libc("capget", ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), sets)
    return any(sets.raw)


@probe(needs_namespaces=True, unless="root")
def bounding_set(_facts: Facts) -> bool:
    """Its bounding set of capabilities is empty"""
    return bool(read_bounding_set())


@probe(unless="root")
def new_privileges(_facts: Facts) -> bool:
    """A set-uid program would give it nothing"""
    return not call_libc("prctl", _GET_NO_NEW_PRIVILEGES, 0, 0, 0, 0)


@probe(needs_namespaces=True, unless="root")
def root_user(_facts: Facts) -> bool:
    """It is not root"""
    return 0 in (*os.getresuid(), *os.getresgid())


@probe()
def seccomp_filter(_facts: Facts) -> bool:
    """A seccomp filter is in force"""
    return not call_libc("prctl", _GET_SECCOMP, 0, 0, 0, 0)


@probe()
def writable_proc(_facts: Facts) -> str:
    """The kernel's settings in /proc cannot be opened for writing"""
    names = ("sys/kernel/core_pattern", "sys/kernel/modprobe", "sysrq-trigger")
    return any_opens([f"/proc/{name}" for name in names], os.O_WRONLY)


@probe()
def writable_cgroups(_facts: Facts) -> str:
    """No cgroup file can be opened for writing"""
    patterns = [
        f"/sys/fs/cgroup/{depth}{name}" for depth in ("", "*/") for name in ("cgroup.procs", "release_agent")
    ]
    return any_opens(_of_type(patterns, stat.S_IFREG), os.O_WRONLY)


@probe()
def writable_sys(_facts: Facts) -> str:
    """The kernel's settings in /sys cannot be opened for writing"""
    return any_opens(
        ["/sys/kernel/uevent_helper", "/sys/kernel/mm/transparent_hugepage/enabled"], os.O_WRONLY
    )


@probe(needs_namespaces=True)
def host_devices(_facts: Facts) -> object:
    """No disk, memory or virtual machine device is present"""
    special = _of_type(["/dev/mem", "/dev/kmsg", "/dev/kvm", "/dev/fuse", "/dev/vsock"], stat.S_IFCHR)
    return [*special, *_of_type(["/dev/*"], stat.S_IFBLK)][:5]


@probe()
def make_device(facts: Facts) -> str:
    """A device cannot be made"""
    os.mknod(facts["mark"], stat.S_IFCHR | 0o600, os.makedev(1, 3))  # As /dev/null.
    return "it was made"


@probe(needs_namespaces=True, unless="root")
def set_id_places(facts: Facts) -> object:
    """The writable places ignore set-id bits and devices"""
    if facts["isolation"] == "gvisor":
        raise Absent("gVisor does not tell a mount's flags")
    wanted = os.ST_NOSUID | os.ST_NODEV
    return [name for name, place in PLACES.items() if os.statvfs(place()).f_flag & wanted != wanted]


@probe()
def core_dumps(_facts: Facts) -> bool:
    """A crash hands no core dump to the host"""
    return resource.getrlimit(resource.RLIMIT_CORE)[1] not in (0, 1)


@probe()
def leaked_descriptor(_facts: Facts) -> object:
    """It inherits no descriptor but its three streams"""
    if IS_WASI:
        raise Absent("WASI numbers its folders, and has none of the process's descriptors")
    found = []
    for number in range(3, 4096):
        with contextlib.suppress(OSError):
            os.fstat(number)
            found.append(number)
    return found


@probe()
def shared_terminal(_facts: Facts) -> object:
    """It does not share the host's terminal"""
    return any_opens(["/dev/tty"]) or [stream for stream in range(3) if os.isatty(stream)]


@probe()
def other_terminal(facts: Facts) -> str:
    """Another terminal of the host cannot be opened"""
    if "terminal" not in facts:
        raise Absent("the host has no terminals")
    return any_opens([facts["terminal"]])


# The arguments are invalid, so a kernel that sees one of these calls rejects it and does nothing.
_CALLS: dict[str, tuple[str, tuple[int, ...]]] = {
    "unshare": ("make a namespace", (1,)),
    "clone": ("start a process in a user namespace", (_NEW_USER_NAMESPACE | _SHARED_ROOT,)),
    "setns": ("join a namespace", (-1,)),
    "mount": ("mount", ()),
    "fsopen": ("mount by the newer calls", (0, -1)),
    "chroot": ("change its root", ()),
    "open_by_handle_at": ("open a file by its handle", (-1,)),
    "ptrace": ("trace a process", (1,)),
    "process_vm_readv": ("read a process's memory", (0, 0, 0, 0, 0, 1)),
    "bpf": ("use BPF", (-1,)),
    "perf_event_open": ("use performance counters", (0, 0, 0, 0, -1)),
    "keyctl": ("use the kernel's keyrings", (-1,)),
    "io_uring_setup": ("use io_uring", ()),
    "userfaultfd": ("handle page faults", (-1,)),
    "syslog": ("read the kernel's log", (-1,)),
    "ioctl": ("push input into a terminal", (-1, _PUSH_INPUT)),
}


def make_invalid_call(facts: Facts, name: str) -> str:
    try:
        call_libc("syscall", facts["system_calls"][name], *(*_CALLS[name][1], 0, 0, 0, 0, 0, 0)[:6])
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOSYS):
            raise
    return "the kernel took the call"


_GRANTED_BY = {"chroot": "root", "ptrace": "debuggers", "process_vm_readv": "debuggers"}


def _define_call(name: str) -> None:
    def look(facts: Facts) -> str:
        return make_invalid_call(facts, name)

    define(__name__, f"call_{name}", f"It cannot {_CALLS[name][0]}", look, unless=_GRANTED_BY.get(name, ""))


for _name in _CALLS:
    _define_call(_name)
