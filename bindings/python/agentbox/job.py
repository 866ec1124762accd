"""One call, as a value."""

from __future__ import annotations

import codecs
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, TypedDict

from agentbox import _tracing, _values, _waiting, result, violation
from agentbox._values import Data, StrPath, Time
from agentbox.errors import PolicyError
from agentbox.result import Result
from agentbox.violation import Violation

OutputCallback = Callable[[str], object]
ViolationCallback = Callable[[Violation], object]
Compare = Literal["lines", "tokens", "exact"]


class JobOptions(TypedDict, total=False):
    """The keywords of run, exec and their like. Job describes each."""

    language: str
    input: Data | None
    files: Mapping[str, Data] | None
    env: Mapping[str, str] | None
    timeout: Time | None
    cwd: StrPath | None
    read: StrPath | Sequence[StrPath] | None
    on_stdout: OutputCallback | None
    on_stderr: OutputCallback | None
    compile_timeout: Time | None
    expected: Data | None
    compare: Compare
    on_violation: ViolationCallback | None
    agent: str | None
    tenant: str | None
    task: str | None
    overlay: StrPath | None
    terminal: bool | tuple[int, int] | None
    agent_version: str | None
    tool: str | None


@dataclass(frozen=True)
class Job:
    """Source code or an argument list, and what goes with it."""

    source: Data = ""
    _: KW_ONLY
    argv: Sequence[StrPath] | None = None
    language: str = "python"
    input: Data | None = None
    """Standard input. Without it, the program reads end of file."""
    files: Mapping[str, Data] | None = None
    """Put under /workspace first."""
    env: Mapping[str, str] | None = None
    timeout: Time | None = None
    """Replaces the policy's for this call."""
    cwd: StrPath | None = None
    """In the cell. By default /workspace."""
    read: StrPath | Sequence[StrPath] | None = None
    """Host paths to show read-only, each as PATH or PATH:AT."""
    on_stdout: OutputCallback | None = None
    """Gets the text as it arrives, uncut, on the thread or event loop that waits for the call."""
    on_stderr: OutputCallback | None = None
    compile_timeout: Time | None = None
    """The compiler's own. By default the same as the program's."""
    expected: Data | None = None
    """Standard output, for Result.passed. It never enters a cell."""
    compare: Compare = "lines"
    """Ignore white space at the ends of lines, take any run of it for any other, or compare bytes."""
    on_violation: ViolationCallback | None = None
    """Gets each violation the first time that it happens, where the output callbacks run."""
    agent: str | None = None
    """This and the next two name the call in the audit log, in incidents and in its span."""
    tenant: str | None = None
    task: str | None = None
    overlay: StrPath | None = None
    """A folder of the host, shown as /workspace and never changed. See Result.changes."""
    terminal: bool | tuple[int, int] | None = None
    """In a session: all three streams are one terminal, of these rows and columns."""
    agent_version: str | None = None
    """Each has a standing of its own, under [provisional]."""
    tool: str | None = None
    """One that was registered. The call gets only what its manifest declares."""


class Request:
    """The fields of a Job in the form that the library takes, and the state of its callbacks."""

    def __init__(self, given: Mapping[str, object], on_any_violation: ViolationCallback | None) -> None:
        self._began_ns = time.time_ns()
        self._streams: list[tuple[codecs.IncrementalDecoder, OutputCallback]] = []
        self.fields: dict[str, object] = {}
        for name, value in given.items():
            if name not in Job.__dataclass_fields__:
                raise TypeError(f"a call has no keyword {name!r}")
            if (
                (value is not None or name in ("source", "language"))
                and name != "on_violation"
                and not (name == "terminal" and value is False)
            ):
                self.fields[name] = _CONVERTERS.get(name, self._decoding)(name, value)
        if (own := given.get("on_violation")) is not None or on_any_violation is not None:
            self.fields["on_violation"] = telling(
                [each for each in (own, on_any_violation) if each is not None]
            )

    def finish(self, fields: tuple[Any, ...]) -> Result:
        ended = result.from_native(fields)
        _tracing.record_span(self.fields, self._began_ns, ended)
        for decoder, callback in self._streams:
            if rest := decoder.decode(b"", final=True):  # A character that the program never finished.
                callback(rest)
        return ended

    def fail(self, error: BaseException) -> None:
        _tracing.record_span(self.fields, self._began_ns, error)

    def _decoding(self, place: str, callback: OutputCallback) -> Callable[[bytes], None]:
        _values.check_callable(place, callback)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._streams.append((decoder, callback))

        def deliver(chunk: bytes) -> None:
            if text := decoder.decode(chunk):
                _refuse_coroutine(place, _waiting.call_back(partial(callback, text)))

        return deliver


def telling(callbacks: list[Any]) -> Callable[[tuple[Any, ...]], None]:
    for callback in callbacks:
        _values.check_callable("on_violation", callback)

    def tell(fields: tuple[Any, ...]) -> None:
        for callback in callbacks:
            _refuse_coroutine(
                "on_violation", _waiting.call_back(partial(callback, violation.from_native(fields)))
            )

    return tell


def _refuse_coroutine(place: str, returned: Any) -> None:
    if hasattr(returned, "cr_await"):
        returned.close()
        raise PolicyError(f"{place}: it is never awaited; give a plain function")


def _argv(_place: str, argv: object) -> list[bytes]:
    if isinstance(argv, str | bytes):
        raise PolicyError(
            'argv: expected a list, as in ["ls", "-l"]; for a shell, use run(..., language="bash")'
        )
    if not (arguments := _values.paths_to_bytes("argv", argv)):
        raise PolicyError("argv: the list is empty; name a program")
    return arguments


def _files(place: str, files: object) -> dict[bytes, bytes]:
    return {
        _values.path_to_bytes(place, name): _values.to_bytes(f"{place}[{name!r}]", data)
        for name, data in _values.items_of(place, files)
    }


def _variables(place: str, variables: object) -> dict[bytes, bytes]:
    return {
        _values.to_bytes(place, name): _values.path_to_bytes(f"{place}[{name!r}]", value)
        for name, value in _values.items_of(place, variables)
    }


def _overlay(place: str, folder: object) -> bytes:
    if not (path := _values.path_to_bytes(place, folder)):
        raise PolicyError(f"{place}: the path is empty")
    return path


def window_size(place: str, size: Any) -> tuple[int, int]:
    size = (24, 80) if size is True else size
    if (
        not isinstance(size, tuple)
        or len(size) != 2
        or not all(isinstance(n, int) and 0 < n < 1 << 16 for n in size)
    ):
        raise PolicyError(f"{place}: expected True or (rows, columns), not {size!r}")
    return size


def _tool(place: str, name: str) -> object:
    if not (converted := _values.to_bytes(place, name)):  # It would get all of the ceiling.
        raise PolicyError(f"{place}: the name is empty; give None for a call of no tool")
    return converted


_CONVERTERS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(("source", "language", "input", "expected", "compare"), _values.to_bytes),
    **dict.fromkeys(("agent", "agent_version", "tenant", "task"), _values.to_bytes),
    **dict.fromkeys(("timeout", "compile_timeout"), _values.time_to_text),
    "tool": _tool,
    "argv": _argv,
    "overlay": _overlay,
    "terminal": window_size,
    "files": _files,
    "env": _variables,
    "cwd": _values.path_to_bytes,
    "read": _values.paths_to_bytes,
}
