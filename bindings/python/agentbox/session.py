"""One cell, kept for the length of a task. docs/reference/sessions.md describes it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

from agentbox import _native, _values, _waiting, changes
from agentbox._caller import Caller, Start, command
from agentbox._generated.job import JobNames, JobOptions, ViolationCallback
from agentbox._generated.policy import Rules
from agentbox._native import Call, PendingRollback
from agentbox._native import Session as NativeSession
from agentbox._values import Data, StrPath, path_to_bytes
from agentbox._waiting import in_thread
from agentbox.changes import Changes
from agentbox.errors import PolicyError
from agentbox.job import Request
from agentbox.policy import Policy
from agentbox.process import Process
from agentbox.result import Result

if TYPE_CHECKING:
    import asyncio

    from typing_extensions import Self, Unpack

FileType = Literal["file", "folder", "link", "other"]
_FILE_TYPES: tuple[FileType, ...] = ("file", "folder", "link", "other")


class SessionOptions(JobNames, total=False):
    read: StrPath | Sequence[StrPath] | None
    write: StrPath | Sequence[StrPath] | None
    overlay: StrPath | None
    user: str | None
    """For the interpreter, the file methods, and steps that name none."""
    env: Mapping[str, str] | None
    tools: Mapping[str, Callable[..., object]] | None
    """Functions of the host that the session's Python can call by these names, with JSON's values."""
    on_violation: ViolationCallback | None


@dataclass(frozen=True)
class FileInfo:
    name: str
    type: FileType
    mode: int
    size: int
    modified: float


class Checkpoint:
    """A moment of one session, for `rollback`. It holds room in the cell until nothing refers to it."""

    def __init__(self, native: _native.Checkpoint) -> None:
        self._native = native

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Checkpoint cannot be pickled; it exists only in its session's cell")


class Session(Caller):
    """One cell, opened by Sandbox.session. Python variables last between steps. Thread-safe."""

    _native: NativeSession

    def __init__(self, native: NativeSession, may_wait: bool, records_tool_calls: bool) -> None:
        self._native = native
        self._may_wait = may_wait
        self._records_tool_calls = records_tool_calls
        self._starts: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()

    @property
    def closed(self) -> bool:
        return self._native.is_closed()

    @property
    def variables_lost(self) -> list[str]:
        """For a branch, the Python variables that could not be carried over."""
        return self._native.variables_lost()

    def shell(self, command: Data, **options: Unpack[JobOptions]) -> Result:
        """Runs a command in one bash that keeps its folder, variables and functions."""
        return self._wait(_shell_job(command, options), self._native.start_shell)

    def spawn(self, argv: Sequence[StrPath], **options: Unpack[JobOptions]) -> Process:
        """Starts a command in the background, with its input open and no timeout unless one is given."""
        return Process(self._native, command(argv, options))

    def read_file(self, path: StrPath, *, max_bytes: int = 1 << 30) -> bytes:
        """Reads a file. All the file methods take any path that the cell can see, and raise OSError.

        A file larger than `max_bytes` fails with EFBIG.
        """
        _values.check_size("max_bytes", max_bytes)
        return self._native.read_file(path_to_bytes("path", path), max_bytes)

    def write_file(self, path: StrPath, data: Data) -> None:
        """Writes a file atomically, creating its parent folders."""
        self._native.write_file(path_to_bytes("path", path), _values.to_bytes("data", data))

    def list_files(self, path: StrPath = ".") -> list[FileInfo]:
        rows = self._native.list_files(path_to_bytes("path", path))
        return [FileInfo(os.fsdecode(row[0]), _FILE_TYPES[row[1]], *row[2:]) for row in rows]

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        self._native.remove(path_to_bytes("path", path), bool(recursive))

    def forward(self, port: int, host_port: int = 0) -> int:
        """Forwards a host loopback port, by default a free one, to the cell's `port`. Returns the former."""
        for place, number in (("port", port), ("host_port", host_port)):
            if not isinstance(number, int) or not 0 <= number < 1 << 16:
                raise PolicyError(f"{place}: expected a port, not {number!r}")
        return self._native.forward(port, host_port)

    def tighten(self, allow: Rules) -> None:
        """Narrows network access: requests must now also match `allow`. An empty list turns it off."""
        self._native.tighten(Policy(network={"allow": allow})._to_json())

    def restrict_network(self, allow: Rules | None) -> None:
        """As `tighten`, but only until the next call of this, which replaces `allow`. None lifts it."""
        self._native.restrict_network(Policy(network={"allow": allow or []})._to_json(), allow is None)

    def changes(self) -> Changes:
        """Returns how the overlay now differs from the host's folder."""
        return changes.from_native(self._native.changes())

    def checkpoint(self) -> Checkpoint:
        """Saves the cell's own files, the shell and the interpreter. It waits for a Python step to end."""
        _waiting.wait_for_end(pending := self._native.start_checkpoint())
        return Checkpoint(pending.value())

    def rollback(self, checkpoint: Checkpoint) -> None:
        """Puts those back, and ends later processes. It never touches a folder of `write`."""
        _waiting.wait_for_end(pending := self._start_rollback(checkpoint))
        pending.value()

    def _start_rollback(self, checkpoint: object) -> PendingRollback:
        if not isinstance(checkpoint, Checkpoint):
            raise _values.wrong_type("checkpoint", "what checkpoint() returned", checkpoint)
        return self._native.start_rollback(checkpoint._native)

    def branch(self) -> Session:
        """A new session with the same options, files, shell state and Python variables, and no processes."""
        return self._start_branch().wait()

    def _start_branch(self) -> Opening:
        return Opening(self._native.start_branch(), self._may_wait, self._records_tool_calls)

    def save(self, archive: StrPath, *, allow_masked: bool = False) -> None:
        """Writes /workspace as a tar archive, whole or not at all. By default it refuses masked text."""
        self._native.save(path_to_bytes("archive", archive), bool(allow_masked))

    def restore(self, archive: StrPath) -> None:
        """Unpacks a tar archive over /workspace, all or nothing, and repeats its overlay's deletions."""
        self._native.restore(path_to_bytes("archive", archive))

    def snapshot(self, name: str) -> str:
        """Stores the cell's files as a new image, and returns its digest. It needs a writable root."""
        return self._native.snapshot(_values.to_bytes("name", name))

    def upload(self, source: StrPath, destination: StrPath, *, user: str | None = None) -> None:
        """Copies a file of the host, or all that is in a folder, with modes, times and links."""
        self._native.upload(
            path_to_bytes("source", source),
            path_to_bytes("destination", destination),
            _values.to_bytes("user", user or ""),
        )

    def download(self, source: StrPath, destination: StrPath, *, user: str | None = None) -> list[str]:
        """The reverse. Returns the names that it left out: git's settings, and links that may lead out."""
        names = self._native.download(
            path_to_bytes("source", source),
            path_to_bytes("destination", destination),
            _values.to_bytes("user", user or ""),
        )
        return [os.fsdecode(name) for name in names]

    def close(self) -> Result:
        """Destroys the cell. Returns its usage, and the violations of processes that outlived their steps.

        If the session had ended by itself, the result also has its files and changes.
        """
        return self._native.close()

    async def ashell(self, command: Data, **options: Unpack[JobOptions]) -> Result:
        """As shell. Cancelling the task ends the command, and keeps the shell."""
        return await self._wait_async(_shell_job(command, options), self._native.start_shell)

    async def acheckpoint(self) -> Checkpoint:
        await _waiting.await_end(pending := self._native.start_checkpoint())
        return Checkpoint(pending.value())

    async def arollback(self, checkpoint: Checkpoint) -> None:
        await _waiting.await_end(pending := self._start_rollback(checkpoint))
        pending.value()

    async def aread_file(self, path: StrPath, *, max_bytes: int = 1 << 30) -> bytes:
        return await in_thread(lambda: self.read_file(path, max_bytes=max_bytes))

    async def awrite_file(self, path: StrPath, data: Data) -> None:
        await in_thread(lambda: self.write_file(path, data))

    async def alist_files(self, path: StrPath = ".") -> list[FileInfo]:
        return await in_thread(lambda: self.list_files(path))

    async def aremove(self, path: StrPath, *, recursive: bool = False) -> None:
        await in_thread(lambda: self.remove(path, recursive=recursive))

    async def aforward(self, port: int, host_port: int = 0) -> int:
        return await in_thread(lambda: self.forward(port, host_port))

    async def atighten(self, allow: Rules) -> None:
        await in_thread(lambda: self.tighten(allow))

    async def arestrict_network(self, allow: Rules | None) -> None:
        await in_thread(lambda: self.restrict_network(allow))

    async def achanges(self) -> Changes:
        return await in_thread(self.changes)

    async def abranch(self) -> Session:
        return await await_opening(self._start_branch)

    async def asave(self, archive: StrPath, *, allow_masked: bool = False) -> None:
        await in_thread(lambda: self.save(archive, allow_masked=allow_masked))

    async def arestore(self, archive: StrPath) -> None:
        await in_thread(lambda: self.restore(archive))

    async def asnapshot(self, name: str) -> str:
        return await in_thread(lambda: self.snapshot(name))

    async def aupload(self, source: StrPath, destination: StrPath, *, user: str | None = None) -> None:
        await in_thread(lambda: self.upload(source, destination, user=user))

    async def adownload(self, source: StrPath, destination: StrPath, *, user: str | None = None) -> list[str]:
        return await in_thread(lambda: self.download(source, destination, user=user))

    async def aclose(self) -> Result:
        return await in_thread(self.close)

    async def _start_in_thread(self, request: Request, start: Start) -> Call:
        """Starts steps one at a time, so that they run in the order of their asyncio tasks."""
        import asyncio

        async with self._starts.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            return await super()._start_in_thread(request, start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}Session>"

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Session cannot be pickled; save() its workspace instead")


def _shell_job(command: Data, options: JobOptions) -> dict[str, object]:
    if "language" in options:
        raise TypeError("shell has no keyword 'language'")
    return {**options, "source": _values.to_bytes("command", command), "language": "bash"}


def link(sessions: Mapping[str, Session]) -> None:
    """Puts sessions on one private network, where each can reach the others by these names.

    A session may have several names, and may be linked once. Each needs an image, with a user or a
    writable root.
    """
    natives = {}
    for name, session in _values.items_of("sessions", sessions):
        if not isinstance(session, Session):
            raise _values.wrong_type(f"sessions[{name!r}]", "a Session", session)
        natives[_values.to_bytes("sessions", name)] = session._native
    _native.link(natives)


@dataclass
class Opening:
    """A session that may still be waiting for its turn."""

    pending: _native.PendingSession
    may_wait: bool
    records_tool_calls: bool

    def wait(self) -> Session:
        _waiting.wait_for_end(self.pending)
        return Session(self.pending.session(), self.may_wait, self.records_tool_calls)


async def await_opening(start: Callable[[], Opening]) -> Session:
    opening = await in_thread(start)
    await _waiting.await_end(opening.pending)
    return await in_thread(opening.wait)


def start_session(
    box: _native.Sandbox, options: SessionOptions, on_any_violation: ViolationCallback | None
) -> _native.PendingSession:
    for name in options.keys() - SessionOptions.__annotations__.keys():
        raise TypeError(f"a session has no keyword {name!r}")
    fields = Request(
        {name: value for name, value in options.items() if name != "tools"}, on_any_violation
    ).fields
    tools = {
        _values.to_bytes("tools", name): _answering(f"tools[{name!r}]", function)
        for name, function in _values.items_of("tools", options.get("tools"))
    }
    on_violation = fields.pop("on_violation", None)
    return _native.start_session(box, fields, tools, on_violation)


def _answering(place: str, function: Any) -> Callable[[bytes], tuple[bool, bytes]]:
    _values.check_callable(place, function)

    def answer(request: bytes) -> tuple[bool, bytes]:
        try:
            arguments = json.loads(request)
            value = _waiting.call_back(lambda: function(*arguments["args"], **arguments["kwargs"]))
            return False, json.dumps(value, allow_nan=False).encode()
        except Exception as error:
            return True, f"{type(error).__name__}: {error}".encode(errors="replace")

    return answer
