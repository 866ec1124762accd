"""The interpreter's open files across a rollback. copies.py follows this source in one module.

All forks share a descriptor's offset, no fork has another's locks, and a rollback may make a file anew.
SQLite would destroy a database if any of that were left as it is.
"""

import fcntl
import os
import stat
import struct
import time
from collections.abc import Callable

LARGEST_UNNAMED = 64 << 20
DELETED = " (deleted)"
MAP_SHARED_AND_FIXED = 0x11


class OpenFile:
    def __init__(self, descriptor: int, path: str, details: str) -> None:
        """`details` is the text of /proc/PID/fdinfo."""
        status = os.fstat(descriptor)
        if descriptor <= 2 or not stat.S_ISREG(status.st_mode):
            raise ValueError(path)
        self.descriptor = descriptor
        self.path = "" if path.endswith(DELETED) else path
        self.offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        self.flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        self.is_inherited = os.get_inheritable(descriptor)
        self.locks = [line.split()[2:] for line in details.splitlines() if line.startswith("lock:")]
        self.content = None
        if not self.path and self.flags & os.O_RDWR and status.st_size <= LARGEST_UNNAMED:
            self.content = os.pread(descriptor, status.st_size, 0)

    def replace_with(self, path: str, flags: int) -> None:
        opened = os.open(path, flags)
        os.dup2(opened, self.descriptor, self.is_inherited)
        os.close(opened)

    def pause(self) -> None:
        """A lock of this kind would last for as long as any fork had the descriptor."""
        if self.path and any(lock[0] != "POSIX" for lock in self.locks):
            self.replace_with(os.devnull, os.O_RDONLY)

    def reopen(self) -> None:
        if self.path and not os.path.samestat(os.stat(self.path), os.fstat(self.descriptor)):
            self.replace_with(self.path, self.flags)
        if self.content is not None and os.pread(self.descriptor, len(self.content) + 1, 0) != self.content:
            # Not to 0, since it may be mapped. With O_APPEND that is the only way to write at the start.
            os.ftruncate(self.descriptor, 0 if self.flags & os.O_APPEND else len(self.content))
            os.pwrite(self.descriptor, self.content, 0)
        os.lseek(self.descriptor, self.offset, os.SEEK_SET)

    def lock(self) -> None:
        """Do this last: closing any descriptor of a file drops the process's locks on it."""
        for kind, _, mode, _, _, first, last in self.locks:
            start, is_shared = int(first), mode == "READ"
            length = 0 if last == "EOF" else int(last) - start + 1
            if kind == "FLOCK":
                request = (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
                when_free(fcntl.flock, self.descriptor, request)
            else:
                region = struct.pack(
                    "hhqqi4x", fcntl.F_RDLCK if is_shared else fcntl.F_WRLCK, 0, start, length, 0
                )
                when_free(
                    fcntl.fcntl,
                    self.descriptor,
                    fcntl.F_SETLK if kind == "POSIX" else fcntl.F_OFD_SETLK,
                    region,
                )


def when_free(lock: Callable[..., object], *arguments: object) -> None:
    """The interpreter that was just killed may hold it for a moment longer."""
    for _ in range(1000):
        try:
            lock(*arguments)
        except BlockingIOError:
            time.sleep(0.002)
        else:
            return


class SharedMapping:
    def __init__(self, line: str) -> None:
        """`line` is from /proc/PID/maps."""
        import ctypes

        addresses, rights, offset, _, _, self.path = line.split(None, 5)
        self.start, end = (int(each, 16) for each in addresses.split("-"))
        self.size, self.offset = end - self.start, int(offset, 16)
        self.protection = sum(bit for bit, letter in zip((1, 2, 4), rights) if letter != "-")  # noqa: B905
        self.content = None
        if self.path == "/dev/zero" + DELETED and rights.startswith("rw") and self.size <= LARGEST_UNNAMED:
            self.content = ctypes.string_at(self.start, self.size)
        self.status = None if self.path.endswith(DELETED) else os.stat(self.path)

    def resume(self) -> None:
        import ctypes

        if self.content is not None:
            ctypes.memmove(self.start, self.content, self.size)
        if self.status is None:
            return
        # A new file may have the old one's inode number only if that has gone, which this mapping prevents.
        if not os.path.samestat(self.status, os.stat(self.path)):
            opened = os.open(self.path, os.O_RDWR if self.protection & 2 else os.O_RDONLY)
            word = ctypes.c_long
            arguments = (self.start, self.size, self.protection, MAP_SHARED_AND_FIXED, opened, self.offset)
            ctypes.CDLL(None).mmap(*map(word, arguments))
            os.close(opened)
