"""One call or step that is under way for a remote client: its streams, signals and tool calls."""

from __future__ import annotations

import asyncio
import queue
import threading
from collections.abc import Callable
from functools import partial

from agentbox import PolicyError, Result, _native, _waiting
from agentbox._commands.serve.frame_socket import Frame, FrameSocket, as_json
from agentbox._commands.serve.remote_request import RemoteRequest, window_in
from agentbox._frames import encode_frame
from agentbox.job import Request

INPUT_WINDOW = 1 << 20
LARGEST_CONTROL = 2 << 20

_waiter = threading.local()  # A tool runs on the thread that waits for its step.


def remote_tool(name: bytes) -> Callable[[bytes], tuple[bool, bytes]]:
    return lambda arguments: _waiter.running_call.call_tool(name + b"\0" + arguments)


class RunningCall:
    def __init__(self, frames: FrameSocket, request: RemoteRequest) -> None:
        self._frames = frames
        self._loop = asyncio.get_running_loop()
        self._request = Request(request.job, lambda violation: self._send(as_json("violation", violation)))
        self._request.fields["keep_input_open"] = "input" not in request.job
        for stream in request.streams:
            self._request.fields[f"on_{stream}"] = partial(self._pass_on, stream)
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._unwritten = 0
        self._answers: queue.Queue[tuple[bool, bytes]] = queue.Queue()

    async def run(self, start: Callable[[dict[str, object]], _native.Call]) -> Result:
        call = await asyncio.to_thread(start, self._request.fields)
        helpers = [
            asyncio.create_task(self._follow_client(call)),
            asyncio.create_task(self._write_input(call)),
        ]
        try:
            result = await asyncio.to_thread(self._wait, call)
            if helpers[0].done():
                helpers[0].result()
            return result
        finally:
            self._cancel(call)
            for helper in helpers:
                helper.add_done_callback(lambda task: task.cancelled() or task.exception())
            helpers[0].cancel()
            self._input.put_nowait(None)  # The writer is not cancelled, since it may be inside a frame.
            await asyncio.wait(helpers)

    def call_tool(self, call: bytes) -> tuple[bool, bytes]:
        self._send(("report", encode_frame("tool", call)))
        return self._answers.get()

    def _wait(self, call: _native.Call) -> Result:
        _waiter.running_call = self
        try:
            return self._request.finish(_waiting.wait(call))
        finally:
            del _waiter.running_call

    def _send(self, frame: Frame) -> None:
        """Sends a frame. Blocks while the client is not reading, and so holds up the program."""
        asyncio.run_coroutine_threadsafe(self._frames.send(frame), self._loop).result()

    def _pass_on(self, stream: str, chunk: bytes) -> None:
        self._send((stream, chunk))

    def _cancel(self, call: _native.Call) -> None:
        call.cancel()
        self._answers.put((True, b"the step was cancelled"))

    async def _follow_client(self, call: _native.Call) -> None:
        try:
            while (frame := await self._frames.receive(LARGEST_CONTROL))[0] != "cancel":
                kind, content = frame
                if kind == "input":
                    self._unwritten += len(content)
                if kind in ("input", "end"):
                    self._input.put_nowait(content if kind == "input" else None)
                elif kind in ("return", "raise"):
                    self._answers.put((kind == "raise", content))
                elif kind == "signal":
                    call.signal(min(int(content), 1 << 16))
                elif kind == "resize":
                    call.resize(*window_in(content))
                if max(self._unwritten, self._input.qsize() - 1) > INPUT_WINDOW or self._answers.qsize() > 1:
                    raise PolicyError("the client sent more than it was asked for")
        finally:
            self._cancel(call)

    async def _write_input(self, call: _native.Call) -> None:
        while (piece := await self._input.get()) is not None and await asyncio.to_thread(call.write, piece):
            self._unwritten -= len(piece)
            await self._frames.send(("taken", b"%d" % len(piece)))
        call.close_input()
