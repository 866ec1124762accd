"""Sandbox.map over a Ray cluster, and the same for Ray Data. Each worker keeps one warm Sandbox."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Literal, overload

import ray
from ray.exceptions import RayError, RayTaskError

from agentbox import AuditLog, Error, HostError, Job, Policy, PolicyError, Result, _values
from agentbox._values import Data, StrPath
from agentbox.integrations._common import sandbox_for
from agentbox.policy import policy_or_default

_BATCHES_FOR_EACH_CORE = 4
_TRIES = 3  # Ray Data, unlike Ray, gives up on a dataset at the first exception.
_COLUMNS = ("source", "language", "input", "expected")


class _Worker:
    """The settings from which each Ray worker makes its Sandbox."""

    def __init__(
        self, policy: Policy | None, preload: Sequence[str], audit_log: AuditLog | StrPath | None
    ) -> None:
        self._policy = policy_or_default(policy)
        self._options = {"preload": tuple(_values.paths_to_bytes("preload", preload)), "audit_log": audit_log}

    def attempt(self, jobs: Sequence[Data | Job], tries: int = 1) -> list[Result | Error]:
        box = sandbox_for(self._policy, **self._options)
        return [
            self.attempt([job], tries - 1)[0] if isinstance(result, HostError) and tries > 1 else result
            for job, result in zip(jobs, box.map(jobs, parallel=1, return_exceptions=True), strict=True)
        ]

    def run(self, jobs: list[Data | Job]) -> list[Result | Error]:
        results = self.attempt(jobs)
        for fault in (each for each in results if isinstance(each, HostError)):
            raise fault  # So that Ray tries again.
        return results


_run_batch = ray.remote(_Worker.run)


def _results_of(batch: ray.ObjectRef[list[Result | Error]], size: int) -> Sequence[Result | Error]:
    try:
        return ray.get(batch)
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else None
        return [
            cause if isinstance(cause, Error) else HostError(f"Ray could not run the job: {error}")
        ] * size


def _cancel(batches: list[Any]) -> None:
    """Cancels the batches after a short wait, queued ones before running ones.

    Ray can abort its driver if a task is cancelled just as it is assigned to a worker, which happens when
    another task ends.
    """
    _, unfinished = ray.wait(batches, num_returns=len(batches), timeout=0.25, fetch_local=False)
    for batch in reversed(unfinished):
        ray.cancel(batch)


@overload
def map(
    jobs: Iterable[Data | Job],
    policy: Policy | None = None,
    *,
    preload: Sequence[str] = (),
    audit_log: AuditLog | StrPath | None = None,
    batch_size: int = 32,
    return_exceptions: Literal[False] = False,
    **remote_options: Any,
) -> Iterator[Result]: ...


@overload
def map(
    jobs: Iterable[Data | Job],
    policy: Policy | None = None,
    *,
    preload: Sequence[str] = (),
    audit_log: AuditLog | StrPath | None = None,
    batch_size: int = 32,
    return_exceptions: bool,
    **remote_options: Any,
) -> Iterator[Result | Error]: ...


def map(
    jobs: Iterable[Data | Job],
    policy: Policy | None = None,
    *,
    preload: Sequence[str] = (),
    audit_log: AuditLog | StrPath | None = None,
    batch_size: int = 32,
    return_exceptions: bool = False,
    **remote_options: Any,
) -> Iterator[Result | Error]:
    """Yields one result for each job, lazily and in order. A batch whose worker is lost runs again.

    `remote_options` are those of a Ray task, such as `max_retries` or `resources`.
    """
    if isinstance(jobs, str | bytes) or not isinstance(jobs, Iterable):
        raise _values.wrong_type("jobs", "sources or Job objects, in a list or other iterable", jobs)
    _values.check_count("batch_size", batch_size, 1)
    worker = ray.put(_Worker(policy, preload, audit_log))
    task = _run_batch.options(**{"retry_exceptions": [HostError]} | remote_options)
    remaining = iter(jobs)

    def results() -> Iterator[Result | Error]:
        pending: deque[tuple[Any, int]] = deque()
        try:
            while True:
                cores = max(ray.cluster_resources().get("CPU", 1), 1)
                size = (
                    min(batch_size, math.ceil(len(jobs) / cores)) if isinstance(jobs, Sized) else batch_size
                )
                while len(pending) < cores * _BATCHES_FOR_EACH_CORE and (
                    batch := list(itertools.islice(remaining, size))
                ):
                    pending.append((task.remote(worker, batch), len(batch)))
                if not pending:
                    return
                for result in _results_of(*pending[0]):
                    if isinstance(result, Error) and not return_exceptions:
                        raise result
                    yield result
                pending.popleft()
        finally:
            if pending and ray.is_initialized():
                _cancel([batch for batch, _ in pending])

    return results()


class RunBatch:
    """For Dataset.map_batches. It reads the columns `source`, and any of `language`, `input` and `expected`.

    It adds `outcome`, `exit_status`, `stdout`, `stderr`, `wall_seconds`, `error` and perhaps `passed`.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        preload: Sequence[str] = (),
        audit_log: AuditLog | StrPath | None = None,
    ) -> None:
        self._worker = _Worker(policy, preload, audit_log)

    def __call__(self, batch: Any) -> dict[str, Any]:
        batch = batch.to_pydict() if hasattr(batch, "to_pydict") else batch
        if "source" not in batch:
            raise PolicyError("the dataset has no column 'source'")
        names = [name for name in _COLUMNS if name in batch]
        columns = [batch[name] for name in names]
        rows = [_without_nulls(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        ran = iter(self._worker.attempt([Job(**row) for row in rows if "source" in row], _TRIES))
        results = [next(ran) if "source" in row else PolicyError("source: it is null") for row in rows]
        blanks = {"outcome": "error", "exit_status": 125, "stdout": "", "stderr": "", "wall_seconds": 0.0}
        blanks |= {"error": ""} | ({"passed": False} if "expected" in batch else {})
        answers = [
            blanks | ({"error": str(each)} if isinstance(each, Error) else _row(each)) for each in results
        ]
        return {**batch, **{name: [answer[name] for answer in answers] for name in blanks}}


def _without_nulls(row: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    import pandas  # Ray Data needs it, and map does not.

    return {name: value for name, value in row if not pandas.isna(value)}


def _row(result: Result) -> dict[str, Any]:
    return {
        "outcome": result.outcome.value,
        "exit_status": result.exit_status,
        "stdout": result.stdout,
        "stderr": result.stderr,
        "wall_seconds": result.usage.wall_seconds,
        "passed": bool(result.passed),
    }
