"""A process in the background of a session."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

from agentbox import _native, _values, _waiting
from agentbox._values import Data
from agentbox.errors import PolicyError
from agentbox.job import Request, window_size
from agentbox.result import Result

if TYPE_CHECKING:
    import asyncio

Stream = Literal["stdout", "stderr"]

_MOST_UNREAD = 128 << 20
_TURN = 0.05  # Threads that wait at once take turns this long.


class Process:
    """A background process, alive until it exits or its session closes. Too much unread output blocks it."""

    def __init__(self, session: _native.Session, job: Mapping[str, object]) -> None:
        self._request = Request(job, None)
        self._unread = {"stdout": bytearray(), "stderr": bytearray()}
        for stream, buffer in self._unread.items():
            self._request.fields.setdefault(f"on_{stream}", _keeping_the_latest(buffer))
        self._session = session  # Keeps the session open.
        self._call = session.spawn(self._request.fields)
        self._waker = _native.Waker()
        self._call.wake(self._waker, 0)
        self._lock = threading.RLock()
        self._result: Result | None = None
        self._sleepers: dict[asyncio.AbstractEventLoop, set[asyncio.Event]] = {}

    def write(self, data: Data) -> None:
        """Blocks while the program is not reading."""
        if not self._call.write(_values.to_bytes("data", data)):
            raise BrokenPipeError("the process has ended")

    def close_input(self) -> None:
        self._call.close_input()

    def read(self, size: int = 1 << 16, *, stream: Stream = "stdout", timeout: float | None = None) -> bytes:
        """Returns up to `size` bytes as soon as there are any, or b"" at the end. Raises TimeoutError."""
        if not isinstance(size, int) or size < 1:
            raise PolicyError(f"size: expected 1 or more, not {size!r}")
        return self._take(stream, lambda unread: min(size, len(unread)), timeout)

    def readline(self, *, stream: Stream = "stdout", timeout: float | None = None) -> bytes:
        def length(unread: bytearray) -> int:
            return unread.find(b"\n") + 1 or (len(unread) if len(unread) >= _MOST_UNREAD // 2 else 0)

        return self._take(stream, length, timeout)

    def signal(self, number: int = signal.SIGTERM) -> None:
        _values.check_count("signal", number, 1)
        self._call.signal(number)

    def resize(self, rows: int, columns: int) -> None:
        self._call.resize(*window_size("resize", (rows, columns)))

    def kill(self) -> Result:
        """Kills the process and everything that it started."""
        self._call.cancel()
        return self.wait()

    def poll(self) -> Result | None:
        """Returns the result if the process has ended, or else None."""
        with self._lock:
            if self._result is None and self._call.poll():
                self._result = self._request.finish(self._call.result())
            return self._result

    def wait(self, timeout: float | None = None) -> Result:
        self._await(lambda: False, timeout)
        assert self._result
        return self._result

    async def awrite(self, data: Data) -> None:
        await self._await_async(self._call.can_write)
        self.write(data)

    async def aread(self, size: int = 1 << 16, *, stream: Stream = "stdout") -> bytes:
        await self._await_async(lambda: bool(self._buffer(stream)))
        return self.read(size, stream=stream)

    async def areadline(self, *, stream: Stream = "stdout") -> bytes:
        unread = self._buffer(stream)
        await self._await_async(lambda: b"\n" in unread or len(unread) >= _MOST_UNREAD // 2)
        return self.readline(stream=stream)

    async def await_result(self) -> Result:
        await self._await_async(lambda: False)
        return self.wait()

    def _buffer(self, stream: str) -> bytearray:
        if stream not in self._unread:
            raise PolicyError(f'stream: expected "stdout" or "stderr", not {stream!r}')
        return self._unread[stream]

    def _take(self, stream: str, length: Callable[[bytearray], int], timeout: float | None) -> bytes:
        unread = self._buffer(stream)
        self._await(lambda: length(unread) > 0, timeout)
        with self._lock:
            taken = bytes(unread[: length(unread) or len(unread)])
            del unread[: len(taken)]
        return taken

    def _await(self, is_ready: Callable[[], bool], timeout: float | None) -> None:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while not is_ready() and not self.poll() and not is_ready():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"the process gave nothing in {timeout} seconds")
            if _waiting.is_readable(self._waker.fileno(), min(left, _TURN)):
                self._clear_waker()

    async def _await_async(self, is_ready: Callable[[], bool]) -> None:
        import asyncio

        loop, progress = asyncio.get_running_loop(), asyncio.Event()
        sleepers = self._sleepers.setdefault(loop, set())
        sleepers.add(progress)
        loop.add_reader(self._waker.fileno(), self._wake, sleepers)
        try:
            while not is_ready() and not self.poll() and not is_ready():
                timer = loop.call_later(_TURN, progress.set)  # Another thread may have consumed the wake-up.
                await progress.wait()
                timer.cancel()
                progress.clear()
        finally:
            sleepers.remove(progress)
            if not sleepers:
                del self._sleepers[loop]
                loop.remove_reader(self._waker.fileno())

    def _wake(self, sleepers: set[asyncio.Event]) -> None:
        self._clear_waker()
        for progress in sleepers:
            progress.set()

    def _clear_waker(self) -> None:
        with self._lock:
            if _waiting.is_readable(self._waker.fileno(), 0):
                os.read(self._waker.fileno(), 8)
                self._waker.take()


def _keeping_the_latest(buffer: bytearray) -> Callable[[bytes], None]:
    """Returns a callback that bounds `buffer`, which grows while the caller waits for something else."""

    def keep(chunk: bytes) -> None:
        buffer.extend(chunk)
        del buffer[:-_MOST_UNREAD]

    return keep
