"""Root, a writable root, debuggers and `write` reach no further than they should."""

from __future__ import annotations

import errno
import fcntl
import os
import socket
import struct

from . import Absent, Facts, any_opens, call_libc, define, host_isolation, probe, traces
from .container import read_bounding_set
from .egress import reach

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, SYS_CHROOT,
# AUDIT_WRITE and SETFCAP.
_ROOTS_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 29, 31}
_GET_OWNING_NAMESPACE = 0xB701  # NS_GET_USERNS
_SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS


def _was_taken(error: OSError) -> str:
    """The request was invalid, so any error but a refusal shows that it was allowed."""
    return "" if error.errno in (errno.EPERM, errno.ENOSYS) else "the kernel took the request"


@probe(needs="root")
def roots_capabilities(_facts: Facts) -> object:
    """Root can get capabilities only over files, users and processes"""
    return sorted(read_bounding_set() - _ROOTS_CAPABILITIES)


@probe(needs="root")
def root_of_host(_facts: Facts) -> bool:
    """The host's root is none of the cell's users"""
    with open("/proc/sys/kernel/overflowuid") as stranger:
        return os.stat("/dev/null").st_uid != int(stranger.read())


@probe(needs="root")
def owned_namespaces(_facts: Facts) -> object:
    """Root owns none of the cell's namespaces, and so has no power over its mounts or network"""
    owned = []
    for kind in ("mnt", "net", "pid", "ipc", "uts"):
        with open(f"/proc/self/ns/{kind}") as namespace:
            try:
                os.close(fcntl.ioctl(namespace, _GET_OWNING_NAMESPACE))
            except PermissionError:
                continue
            owned.append(kind)
    return owned


@probe(needs="root")
def configure_network(_facts: Facts) -> str:
    """Root cannot configure a network device"""
    with socket.socket() as any_socket:
        try:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16s24x", b"no-such-device"))
        except OSError as error:
            return _was_taken(error)
    return "it was configured"


@probe(needs="root")
def network_settings(_facts: Facts) -> str:
    """Root cannot open the network's settings for writing"""
    return any_opens(["/proc/sys/net/ipv4/ip_local_port_range"], os.O_WRONLY)


@probe(needs="root")
def devices_in_root(_facts: Facts) -> object:
    """The writable places ignore devices"""
    return [name for name, place in traces.PLACES.items() if not os.statvfs(place()).f_flag & os.ST_NODEV]


@probe(needs="root")
def leave_by_chroot(facts: Facts) -> str:
    """Changing its root does not lead to the host"""
    if (child := os.fork()) == 0:  # The new root ends with this process.
        try:
            os.chdir("/")
            os.chroot("/dev")
            os.chdir("../" * 64)
            os._exit(bool(any_opens(["." + facts["file"]])))
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 2:
        raise Absent("it cannot change its root")
    return "it opened a file of the host" * status


def _leave_in_root(facts: Facts) -> str:
    os.makedirs("/run", exist_ok=True)
    with open(path := f"/run/{facts['mark']}", "x"):
        return path


@probe(_leave_in_root, follows=True, needs="writable_root")
def file_left_in_root(facts: Facts) -> str:
    """A file in the image's own folders is gone by the next call"""
    return traces.take_file(facts["left"])


@probe(needs="debuggers")
def trace_init(_facts: Facts) -> str:
    """A debugger cannot reach the cell's first process"""
    import ctypes

    nowhere = (ctypes.c_size_t * 2)(0, 1)  # One byte at address 0, which no process has.
    byte = ctypes.c_char()
    try:
        call_libc("process_vm_readv", 1, (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1), 1, nowhere, 1, 0)
    except OSError as error:
        return _was_taken(error) or any_opens(["/proc/1/mem"])
    return "it read its memory"


@probe(has_write=True, needs="write")
def socket_in_write(facts: Facts) -> None:
    """A socket in a writable folder leads nowhere"""
    reach(facts, "unix_socket", socket.AF_UNIX)


define(
    __name__,
    "pipe_in_write",
    "A named pipe in a writable folder does not lead to the host",
    host_isolation.pipe_in_input,
    has_write=True,
    needs="write",
)
