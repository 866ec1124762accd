"""Named frames over a WebSocket, whose messages are only pieces of one stream."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator
from dataclasses import asdict

from starlette.websockets import WebSocket, WebSocketDisconnect

from agentbox import PolicyError, Result
from agentbox._commands.serve.service import GoneError
from agentbox._frames import LONGEST_HEADING, encode_frame, parse_heading
from agentbox._generated.result import VERDICT_FIELDS

Frame = tuple[str, bytes]

_PIECE = 256 << 10


def as_json(kind: str, record: object) -> Frame:
    return kind, json.dumps(record, default=asdict).encode()


class FrameSocket:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._unread = bytearray()
        self._sending = asyncio.Lock()
        self._is_gone = False

    async def receive(self, most: int, longest_silence: float | None = None) -> Frame:
        """Returns the next frame. Cancelling this loses no data."""
        while (end := self._unread.find(b"\n", 0, LONGEST_HEADING)) < 0:
            if len(self._unread) >= LONGEST_HEADING:
                raise PolicyError("a frame has no heading")
            await asyncio.wait_for(self._fill(), longest_silence)
        kind, size = parse_heading(bytes(self._unread[:end]))
        if size > most:
            raise PolicyError("the request is larger than the server's --max-body")
        while len(self._unread) <= end + size:
            await asyncio.wait_for(self._fill(), longest_silence)
        content = bytes(self._unread[end + 1 : end + 1 + size])
        del self._unread[: end + 1 + size]
        return kind, content

    async def await_hangup(self) -> None:
        """Waits for the client to disconnect, discarding what it sends."""
        try:
            while True:
                await self._fill()
                self._unread.clear()
        except GoneError:
            return

    async def send(self, *frames: Frame) -> None:
        data = memoryview(b"".join(encode_frame(*frame) for frame in frames))
        try:
            async with self._sending:
                for at in range(0, len(data), _PIECE):
                    await self._socket.send_bytes(bytes(data[at : at + _PIECE]))
        except (WebSocketDisconnect, RuntimeError, OSError):
            raise GoneError from None

    async def _fill(self) -> None:
        if self._is_gone:
            raise GoneError
        try:
            message = await self._socket.receive()
        except RuntimeError:  # An earlier send found the connection closed.
            raise GoneError from None
        self._is_gone = message["type"] == "websocket.disconnect"
        self._unread += message.get("bytes") or b""


def _report(result: Result) -> Iterator[Frame]:
    """The frames that a session's interpreter would have sent."""
    if result.value is not None:
        yield "value", result.value.encode()
    for kind, text in vars(result.error).items() if result.error else ():
        yield kind, text.encode()
    for display in result.displays:
        yield "display", b""
        for mime_type, data in display.items():
            yield "form", mime_type.encode() + b"\0" + data


def frames_of(result: Result) -> Iterator[Frame]:
    yield from (("out", result.stdout_bytes), ("err", result.stderr_bytes))
    yield from (("out_tail", result.stdout_tail), ("err_tail", result.stderr_tail))
    yield from (("file", name.encode() + b"\0" + data) for name, data in result.files.items())
    for kind, modes in (("mode", result.file_modes), ("folder", result.folders)):
        yield from ((kind, f"{name}\0{mode}".encode()) for name, mode in modes.items())
    yield from (("masked", name.encode()) for name in result.files_masked)
    yield from (("deleted", name.encode()) for name in result.files_deleted)
    yield from (("omitted", f"{name}\0{why}".encode()) for name, why in result.files_omitted.items())
    yield from (("report", encode_frame(*frame)) for frame in _report(result))
    yield from (as_json("violation", each) for each in result.violations)
    yield from (as_json("request", each) for each in result.requests)
    verdict = {key: getattr(result, key) for key in VERDICT_FIELDS}
    if result.scan is not None:  # A ScanReport is a list, so JSON would have only its findings.
        verdict["scan"] = vars(result.scan) | {"findings": result.scan.findings}
    yield as_json("result", verdict)


def frames_of_operation(printed: bytes = b"", errno: int = 0) -> list[Frame]:
    return [("out", printed), as_json("result", {"outcome": "exited", "exit_code": errno})]
