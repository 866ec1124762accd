"""What a Sandbox and a Session have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from agentbox import _native, _waiting
from agentbox._generated.job import JobOptions, ViolationCallback
from agentbox._native import Call
from agentbox._values import Data, StrPath
from agentbox.job import Request
from agentbox.result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

Start = Callable[[dict[str, object], bool], Call]


class Caller:
    _native: _native.Sandbox | _native.Session
    _on_violation: ViolationCallback | None = None
    _may_wait = False
    """Whether a call's start can take a while: for a scan, a callback, the store, the log or new helpers."""
    _records_tool_calls = False

    def run(self, source: Data, **options: Unpack[JobOptions]) -> Result:
        """Runs source code. Job describes the keywords."""
        return self._wait({"source": source, **options})

    def exec(self, argv: Sequence[StrPath], **options: Unpack[JobOptions]) -> Result:
        """Runs an argument list, with no shell."""
        return self._wait(command(argv, options))

    async def arun(self, source: Data, **options: Unpack[JobOptions]) -> Result:
        """As run. Cancelling the task kills the program."""
        return await self._wait_async({"source": source, **options})

    async def aexec(self, argv: Sequence[StrPath], **options: Unpack[JobOptions]) -> Result:
        """As exec. Cancelling the task kills the program."""
        return await self._wait_async(command(argv, options))

    def _wait(self, job: Mapping[str, object], start: Start | None = None) -> Result:
        start = start or self._native.start
        request = Request(job, self._on_violation)
        try:
            fields = _waiting.wait(start(request.fields, self._may_wait or "overlay" in request.fields))
        except BaseException as error:
            request.fail(error)
            raise
        return request.finish(fields)

    async def _wait_async(self, job: Mapping[str, object], start: Start | None = None) -> Result:
        start = start or self._native.start
        request = Request(job, self._on_violation)
        reads_a_folder = "overlay" in request.fields
        try:
            if self._may_wait or reads_a_folder:
                call = await self._start_in_thread(request, start)
            else:
                call = start(request.fields, False)
            poll = (lambda: _waiting.poll_in_thread(call)) if self._records_tool_calls else None
            await _waiting.await_end(call, poll)
            fields = await _waiting.in_thread(lambda: call.result(True)) if reads_a_folder else call.result()
        except BaseException as error:
            request.fail(error)
            raise
        return request.finish(fields)

    async def _start_in_thread(self, request: Request, start: Start) -> Call:
        return await _waiting.in_thread(lambda: start(request.fields, True))


def command(argv: Sequence[StrPath] | None, options: JobOptions) -> dict[str, object]:
    return {"argv": () if argv is None else argv, **options}
