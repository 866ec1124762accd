"""Copies of a session's interpreter, for checkpoints. open_files.py is put in front of this source.

A checkpoint is a fork that waits on a socket of its own. A rollback forks that again. The new copy puts back
what a fork shares with the others or lacks, and then takes the steps.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from open_files import OpenFile, SharedMapping

RELEASE_OPENMP_THREADS = 1
# The starts of the modules and names of threads that nobody misses.
QUIET_THREADS = ("tqdm", "joblib", "QueueFeederThread")
POLARS_MAY_HANG = (
    "agentbox: after a rollback polars lacks its threads, and may hang. Use it in a script: !python3 FILE\n"
)

earlier_children: "set[int]" = set()


def attempt(action: "Any", *arguments: object) -> "Any":
    try:
        return action(*arguments)
    except Exception:  # The code may have changed or closed anything, and the rest must still be done.
        return None


def release_openmp_threads(library: str) -> None:
    """GNU OpenMP, as in scikit-learn and PyTorch, would wait for ever for the threads that a fork lacks."""
    import ctypes

    ctypes.CDLL(library).omp_pause_resource_all(RELEASE_OPENMP_THREADS)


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


def end_joblibs_workers() -> None:
    """Nothing can give them work any more, and joblib starts others."""
    reusable = vars(sys.modules["joblib.externals.loky.reusable_executor"])
    executor, reusable["_executor"] = reusable["_executor"], None
    reusable["_executor_of_checkpoint"] = executor  # Freeing it would wait for its threads.
    for pid in executor._processes:
        attempt(os.kill, pid, _signal.SIGKILL)


def is_running(pid: int) -> bool:
    if pid in earlier_children and attempt(os.getpgid, pid) is None:
        earlier_children.remove(pid)
    return pid in earlier_children


def follow_earlier_children(popen: "Any") -> None:
    """They are now init's children. subprocess would take that to mean that they have ended."""
    poll, wait = popen._internal_poll, popen._try_wait

    def try_wait(self: "Any", flags: int) -> "Any":
        while is_running(self.pid):
            if flags & os.WNOHANG:
                return 0, 0
            time.sleep(0.005)
        return wait(self, flags)

    if wait.__module__ != __name__:
        popen._internal_poll = lambda self, **more: None if is_running(self.pid) else poll(self, **more)
        popen._try_wait = try_wait


class Moment:
    """What a fork alone would not keep."""

    def __init__(self, frames: "list[tuple[str, str]]") -> None:
        maps = frames[-1][1].splitlines()
        for library in {line.split(None, 5)[5] for line in maps if "/libgomp" in line}:
            attempt(release_openmp_threads, library)
        self.blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        self.folder = attempt(os.getcwd)
        self.random = attempt(lambda: sys.modules["random"].getstate())  # It is seeded anew in a fork.
        self.children = [int(content) for kind, content in frames if kind == "child"]
        files = (content.split("\0") for kind, content in frames if kind == "file")
        self.files = list(filter(None, (attempt(OpenFile, int(number), *rest) for number, *rest in files)))
        shared = (line for line in maps if line.split()[1].endswith("s") and "/gconv/" not in line)
        self.mappings = list(filter(None, (attempt(SharedMapping, line) for line in shared)))
        self.pools = []
        self.threads = []
        for thread in attempt(lambda: sys.modules["threading"].enumerate()[1:]) or []:
            if getattr(getattr(thread, "_target", None), "__module__", "") == "concurrent.futures.thread":
                self.pools.append(thread._args[0]())
            elif not any(each.startswith(QUIET_THREADS) for each in (type(thread).__module__, thread.name)):
                self.threads.append(thread.name)

    def resume(self, kernel: "Any") -> None:
        attempt(os.chdir, self.folder)
        attempt(lambda: sys.modules["random"].setstate(self.random))
        for action in (
            *(file.reopen for file in self.files),
            *(mapping.resume for mapping in self.mappings),
            *(file.lock for file in self.files),
        ):
            attempt(action)
        for pool in self.pools:
            attempt(renew_pool, pool)
        attempt(renew_selector, kernel.loop)
        attempt(end_joblibs_workers)
        earlier_children.update(self.children)
        if self.children:
            attempt(lambda: follow_earlier_children(sys.modules["subprocess"].Popen))
        sys.path_importer_cache.clear()  # It goes by the times of folders, which have gone back.
        if self.threads:
            kernel.notice = f"agentbox: a rollback cannot bring back threads: {', '.join(self.threads)}\n"
        if "polars" in sys.modules:
            kernel.notice += POLARS_MAY_HANG
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self.blocked)


def fork_onto(kernel: "Any", request: "Any") -> None:
    """Returns in the original, and in a copy whose socket to init is the request's. That sends its pid."""
    frames = [request.receive()]
    while frames[-1][0] != "maps":
        frames.append(request.receive())
    is_rollback = kernel.moment is not None
    moment = kernel.moment or Moment(frames)

    def fork() -> "int | None":
        """In a rollback, the processes that were just killed may still count towards the limit."""
        for _ in range(200 if is_rollback else 1):
            if (child := attempt(os.fork)) is not None:
                return int(child)
            time.sleep(0.005)
        return None

    # A copy that waits is deaf to pkill.
    blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    if (first := fork()) != 0:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
        request.socket.close()
        attempt(os.waitpid, first, 0)
        return
    if fork() != 0:  # The second fork becomes init's child, so the code's own waits do not meet it.
        os._exit(0)
    os.setsid()
    kernel.init.close()
    kernel.init, kernel.pid, kernel.moment = request.socket, os.getpid(), None if is_rollback else moment
    if is_rollback:
        moment.resume(kernel)
    else:
        for file in moment.files:
            attempt(file.pause)
    if attempt(kernel.init.send, kernel.pid.to_bytes(4, sys.byteorder)) is None:
        os._exit(0)
