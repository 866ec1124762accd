"""Copies of a session's interpreter, for checkpoints. kernel.py loads this when it is first asked for one.

A checkpoint is a fork that waits on a socket of its own. A rollback forks that again, and the new copy takes
the steps. Before its first one, it puts back what a fork shares with the others, or lacks.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import fcntl
import os
import select
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RELEASE_OPENMP_THREADS = 1


def descriptors() -> "list[int]":
    try:
        return [int(name) for name in os.listdir("/proc/self/fd")]
    except OSError:  # A cell may have no /proc.
        return list(range(1024))


class OpenFile:
    """All forks share a descriptor's offset, and a rollback may make its file anew."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        self.flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        self.path = ""
        if os.fstat(descriptor).st_nlink and os.path.exists(link := f"/proc/self/fd/{descriptor}"):
            self.path = os.readlink(link)

    def resume(self) -> None:
        if self.path and not os.path.samestat(os.stat(self.path), os.fstat(self.descriptor)):
            opened = os.open(self.path, self.flags)
            os.dup2(opened, self.descriptor, os.get_inheritable(self.descriptor))
            os.close(opened)
        os.lseek(self.descriptor, self.offset, os.SEEK_SET)


def attempt(action: "Any", *arguments: object) -> "Any":
    try:
        return action(*arguments)
    except Exception:  # The code may have changed or closed anything, and the rest must still be done.
        return None


def release_openmp_threads() -> None:
    """GNU OpenMP, as in scikit-learn and PyTorch, would wait for ever for the threads that a fork lacks."""
    with open("/proc/self/maps") as maps:
        libraries = {line.split(None, 5)[5].strip() for line in maps if "/libgomp" in line}
    for path in libraries:
        import ctypes

        ctypes.CDLL(path).omp_pause_resource_all(RELEASE_OPENMP_THREADS)


def renew_pool(pool: "Any") -> None:
    """A ThreadPoolExecutor then starts new threads as it needs them."""
    pool._threads = set()
    pool._work_queue = type(pool._work_queue)()
    pool._idle_semaphore = type(pool._idle_semaphore)(0)


def renew_selector(loop: "Any") -> None:
    """All forks share the list of what an epoll watches."""
    selector = loop._selector
    selector._selector = select.epoll()
    for key in selector.get_map().values():
        events = select.EPOLLIN * bool(key.events & 1) | select.EPOLLOUT * bool(key.events & 2)
        selector._selector.register(key.fd, events)


class Moment:
    """What a fork alone would not keep."""

    def __init__(self, kernel: "Any") -> None:
        self.loop = kernel.loop
        self.blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        self.folder = attempt(os.getcwd)
        self.random = attempt(lambda: sys.modules["random"].getstate())  # It is seeded anew in a fork.
        self.files = [
            attempt(OpenFile, each)
            for each in descriptors()
            if each > 2 and attempt(lambda fd: stat.S_ISREG(os.fstat(fd).st_mode), each)
        ]
        self.pools = []
        self.threads = []
        for thread in attempt(lambda: sys.modules["threading"].enumerate()[1:]) or []:
            if getattr(getattr(thread, "_target", None), "__module__", "") == "concurrent.futures.thread":
                self.pools.append(thread._args[0]())
            elif not type(thread).__module__.startswith(("tqdm", "joblib")):
                self.threads.append(thread.name)

    def resume(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self.blocked)
        attempt(os.chdir, self.folder)
        attempt(lambda: sys.modules["random"].setstate(self.random))
        for file in filter(None, self.files):
            attempt(file.resume)
        for pool in self.pools:
            attempt(renew_pool, pool)
        attempt(renew_selector, self.loop)
        if reusable := sys.modules.get("joblib.externals.loky.reusable_executor"):
            vars(reusable)["_executor"] = None
        sys.path_importer_cache.clear()  # It goes by the times of folders, which have gone back.
        if self.threads:
            notice = f"agentbox: a rollback cannot bring back threads: {', '.join(self.threads)}\n"
            os.write(2, notice.encode(errors="replace"))


def fork_onto(kernel: "Any", socket: "Any") -> None:
    """Returns in the original, and in a copy whose socket to init is `socket`. Init gets the copy's pid."""
    resume = kernel.before_step  # A copy that has taken no step still has its own.
    if resume is None:
        attempt(release_openmp_threads)
        resume = Moment(kernel).resume

    def fork() -> "int | None":
        """In a rollback, the processes that were just killed may still count towards the limit."""
        for _ in range(200 if kernel.before_step else 1):
            if (child := attempt(os.fork)) is not None:
                return int(child)
            time.sleep(0.005)
        return None

    # A copy that waits is deaf to pkill.
    blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    first = fork()
    if first != 0:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
        socket.close()
        attempt(os.waitpid, first, 0)
        return
    # The second fork is init's child, so the code's own waits do not meet it.
    if (second := fork()) != 0:
        if second:
            attempt(socket.send, second.to_bytes(4, sys.byteorder))
        os._exit(0)
    os.setsid()
    kernel.init.close()
    kernel.init, kernel.pid, kernel.before_step = socket, os.getpid(), resume
