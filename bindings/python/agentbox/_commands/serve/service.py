"""What the routes share: the request queue, a Sandbox for each policy in use, and metrics."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import prometheus_client as prometheus

from agentbox import Checkpoint, HostError, Policy, Result, Sandbox, Session
from agentbox._commands import CommandConfig
from agentbox._commands.serve.tokens import Caller

if TYPE_CHECKING:
    from typing_extensions import Self

_Value = TypeVar("_Value")
_MOST_IDLE = 8
_STEPS_FOR_EACH_SESSION = 16
TIME_TO_SEND = 300
"""Seconds for a whole request."""
LONGEST_SILENCE = 15
"""Seconds for which a request may stall, since it holds a place that others wait for."""


class BusyError(HostError):
    """Nothing ran, and a later try may work."""


class SpentError(HostError):
    """The server accepts only one task, and has already had it."""


class GoneError(Exception):
    """The client has hung up."""


@dataclass(frozen=True)
class Bounds:
    parallel: int
    queue: int
    sessions: int
    body: int
    once: bool

    @property
    def steps(self) -> int:
        return self.sessions * _STEPS_FOR_EACH_SESSION


async def unless_gone(work: Awaitable[_Value], hangup: Awaitable[object]) -> _Value:
    """Cancels the work if the client hangs up first."""
    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(hangup)
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        watching.result()
        raise GoneError
    finally:
        working.cancel()
        watching.cancel()
        await asyncio.gather(working, watching, return_exceptions=True)


class Metrics:
    def __init__(self) -> None:
        own = self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=own)
        self.calls = prometheus.Counter("agentbox_calls", "Calls and steps", ["outcome"], registry=own)
        self.violations = prometheus.Counter(
            "agentbox_violations", "Refused attempts", ["kind", "severity"], registry=own
        )
        self.refusals = prometheus.Counter(
            "agentbox_refusals", "Requests turned away", ["reason"], registry=own
        )
        self.seconds = prometheus.Histogram("agentbox_call_seconds", "Wall time of programs", registry=own)
        self.active = prometheus.Gauge("agentbox_active", "What is under way", ["kind"], registry=own)

    def count(self, result: Result) -> None:
        self.calls.labels(result.outcome.value).inc()
        self.seconds.observe(result.usage.wall_seconds)
        for violation in result.violations:
            self.violations.labels(violation.kind.value, violation.severity.value).inc(violation.count)


class Service:
    def __init__(self, config: CommandConfig, bounds: Bounds) -> None:
        self.config = config
        self.bounds = bounds
        self.metrics = Metrics()
        self.ceiling = config.policy._to_json()
        self.sessions: dict[tuple[Caller, bytes], tuple[Session, str, dict[bytes, Checkpoint]]] = {}
        """Each with its policy, and its checkpoints by the client's names."""
        """Each session with its policy, keyed by its opener and its secret name."""
        self.is_spent = False
        self.is_stopping = False
        self._held: Counter[str] = Counter()
        self._turns = asyncio.Semaphore(bounds.parallel)
        self._opening = asyncio.Lock()
        self._users: Counter[str] = Counter()
        self._sandboxes = OrderedDict({self.ceiling: config.sandbox()})
        for kind in ("calls", "waiting", "sessions", "steps"):
            self.metrics.active.labels(kind)

    @contextlib.contextmanager
    def place(self, kind: str, most: int) -> Iterator[None]:
        if self._held[kind] >= most:
            self.metrics.refusals.labels("busy").inc()
            raise BusyError(f"it is busy, with its most {kind}; nothing ran, so try again")
        self._held[kind] += 1
        try:
            with self.metrics.active.labels(kind).track_inprogress():
                yield
        finally:
            self._held[kind] -= 1

    def place_for_call(self) -> contextlib.AbstractContextManager[None]:
        return self.place("calls", self.bounds.parallel + self.bounds.queue)

    @contextlib.asynccontextmanager
    async def turn(self, hangup: Callable[[], Awaitable[object]] | None = None) -> AsyncIterator[None]:
        """Waits for a free slot. A large request is read only then, so queued calls hold little memory."""
        async with contextlib.AsyncExitStack() as stack:
            with self.metrics.active.labels("waiting").track_inprogress():
                waiting = stack.enter_async_context(self._turns)
                await (unless_gone(waiting, hangup()) if hangup else waiting)
            yield

    def begin_task(self) -> None:
        if self.is_spent:
            self.metrics.refusals.labels("spent").inc()
            raise SpentError("it was started for one task, and has had it")
        if self.is_stopping:
            raise BusyError("it is stopping; nothing ran, so try again")
        self.is_spent = self.bounds.once

    @contextlib.asynccontextmanager
    async def sandbox(self, policy: str) -> AsyncIterator[Sandbox]:
        """`policy` is complete JSON, and within the ceiling."""
        self._users[policy] += 1
        try:
            if policy not in self._sandboxes:
                async with self._opening:
                    if policy not in self._sandboxes:
                        made = await asyncio.to_thread(self.config.sandbox, Policy._from_json(policy))
                        self._sandboxes[policy] = made
            self._sandboxes.move_to_end(policy)
            yield self._sandboxes[policy]
        finally:
            self._users -= Counter([policy])
            idle = [each for each in self._sandboxes if each not in self._users]
            for box in [self._sandboxes.pop(each) for each in idle[:-_MOST_IDLE]]:
                await asyncio.to_thread(box.close)

    def close(self) -> None:
        for box in self._sandboxes.values():
            box.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
