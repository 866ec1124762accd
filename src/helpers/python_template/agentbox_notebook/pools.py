"""Makes a multiprocessing.Pool raise when its workers are killed, for lack of memory or at a timeout.

A Pool replaces the worker, and then waits for ever for the task that it had.
"""

import contextlib
import multiprocessing
import signal
import threading

from . import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORKER_WAS_KILLED = "a worker of the pool was killed by SIGKILL, as happens when memory runs out"
STEP_WAS_STOPPED = "the step that made this pool was stopped, which ended its workers; make a new Pool"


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
    setup_queues, check_running = module.Pool._setup_queues, module.Pool._check_running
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

    def setup_queues_and_note_step(pool: "Any") -> None:  # A ThreadPool has its own.
        pool._made_in_step = kernel.steps
        setup_queues(pool)

    def check_running_and_not_stopped(pool: object) -> None:
        step = getattr(pool, "_made_in_step", kernel.steps)
        if step != kernel.steps and step in kernel.interrupted_steps:
            raise multiprocessing.ProcessError(STEP_WAS_STOPPED)
        check_running(pool)

    module.Pool._setup_queues = setup_queues_and_note_step
    module.Pool._check_running = check_running_and_not_stopped
    module.Pool._handle_workers = classmethod(handle_workers_of)
    module.Pool._join_exited_workers = staticmethod(join_and_fail_jobs)
