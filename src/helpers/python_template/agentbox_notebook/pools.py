"""Makes a multiprocessing.Pool raise when one of its workers is killed, as happens when memory runs out.

A Pool replaces the worker, and then waits for ever for the task that it had.
"""

import contextlib
import multiprocessing
import signal
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORKER_WAS_KILLED = "a worker of the pool was killed by SIGKILL, as happens when memory runs out"


def fail_job(job: "Any", error: Exception) -> None:
    if hasattr(job, "_items"):  # From imap.
        with job._cond:
            job._items.append((False, error))
            job._length = job._index
            job._cond.notify()
        return
    job._success, job._value = False, error
    try:
        if job._error_callback:
            job._error_callback(error)
    finally:
        job._event.set()


def adjust_pool(module: "Any") -> None:
    """Nothing says which task the worker had, so all unfinished jobs fail, as in a ProcessPoolExecutor."""
    handle_workers = module.Pool._handle_workers.__func__
    join_exited_workers = module.Pool._join_exited_workers
    this_pool = threading.local()  # Each pool has a thread that looks after its workers.

    def handle_workers_of(cls: type, jobs: "dict[int, Any]", *more: object) -> None:
        this_pool.jobs = jobs
        handle_workers(cls, jobs, *more)

    def join_and_fail_jobs(workers: "list[Any]") -> "Any":
        before = workers[:]
        has_joined = join_exited_workers(workers)
        if any(each.exitcode == -signal.SIGKILL for each in before if each not in workers):
            jobs = getattr(this_pool, "jobs", {})
            for number, job in list(jobs.items()):
                with contextlib.suppress(Exception):  # It has just finished, or its callback has raised.
                    del jobs[number]
                    fail_job(job, multiprocessing.ProcessError(WORKER_WAS_KILLED))
        return has_joined

    module.Pool._handle_workers = classmethod(handle_workers_of)
    module.Pool._join_exited_workers = staticmethod(join_and_fail_jobs)
