"""Waits for calls, in a thread or in an event loop."""

from __future__ import annotations

import os
import select
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from agentbox import _native

if TYPE_CHECKING:
    import asyncio


_Value = TypeVar("_Value")
_FIRST_PAUSE = 0.004
_LONGEST_PAUSE = 0.25  # A signal that another thread took, or Ray's cancel, interrupts no system call.


def wait(call: _native.Call, meanwhile: Callable[[], float] | None = None) -> tuple[Any, ...]:
    """`meanwhile` runs while the call is slow, and returns the seconds until it should again."""
    pause = _FIRST_PAUSE if meanwhile else _LONGEST_PAUSE
    try:
        waker = _native.Waker()
        call.wake(waker, 0)
        while not call.poll():
            if is_readable(waker.fileno(), pause):
                os.read(waker.fileno(), 8)
                waker.take()
            elif meanwhile:
                pause = min(meanwhile(), _LONGEST_PAUSE)
        return call.result()
    except BaseException:
        call.cancel()
        raise


def is_readable(descriptor: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


async def in_thread(work: Callable[[], _Value]) -> _Value:
    import asyncio

    return await asyncio.to_thread(work)


class _LoopWatch:
    """One descriptor in an event loop, for all the calls that its tasks are waiting on."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.waker = _native.Waker()
        self.events: dict[int, asyncio.Event] = {}
        loop.add_reader(self.waker.fileno(), self._hear)

    def _hear(self) -> None:
        os.read(self.waker.fileno(), 8)
        for token in self.waker.take():
            if event := self.events.get(token):
                event.set()


_watches: dict[asyncio.AbstractEventLoop, _LoopWatch] = {}


async def wait_async(call: _native.Call) -> tuple[Any, ...]:
    import asyncio  # It takes longer to import than a call takes to run.

    loop = asyncio.get_running_loop()
    if loop not in _watches:
        _watches[loop] = _LoopWatch(loop)
    watch = _watches[loop]
    news = watch.events[id(call)] = asyncio.Event()
    try:
        call.wake(watch.waker, id(call))
        while not call.poll():
            await news.wait()
            news.clear()
        return call.result()
    finally:
        call.cancel()
        del watch.events[id(call)]
        if not watch.events:
            del _watches[loop]
            loop.remove_reader(watch.waker.fileno())
