"""One call, as a value."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypedDict

from agentbox import _values
from agentbox._values import Data, StrPath, Time
from agentbox.errors import PolicyError

OutputCallback = Callable[[str], object]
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


class Request:
    """The fields of a Job in the form that the library takes, and the state of its callbacks."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._streams: list[tuple[codecs.IncrementalDecoder, OutputCallback]] = []
        self.fields: dict[str, object] = {}
        for name, value in given.items():
            if name not in Job.__dataclass_fields__:
                raise TypeError(f"a call has no keyword {name!r}")
            if value is not None or name in ("source", "language"):
                self.fields[name] = _CONVERTERS.get(name, self._decoding)(name, value)

    def flush(self) -> None:
        """Delivers the start of a character that the program never finished."""
        for decoder, callback in self._streams:
            if rest := decoder.decode(b"", final=True):
                callback(rest)

    def _decoding(self, place: str, callback: OutputCallback) -> Callable[[bytes], None]:
        if not callable(callback):
            raise _values.wrong_type(place, "a function", callback)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._streams.append((decoder, callback))

        def deliver(chunk: bytes) -> None:
            if (text := decoder.decode(chunk)) and hasattr(returned := callback(text), "cr_await"):
                returned.close()  # type: ignore[attr-defined]
                raise PolicyError(f"{place}: it is never awaited; give a plain function")

        return deliver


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


_CONVERTERS: dict[str, Callable[[str, Any], object]] = {
    **dict.fromkeys(("source", "language", "input", "expected", "compare"), _values.to_bytes),
    **dict.fromkeys(("timeout", "compile_timeout"), _values.time_to_text),
    "argv": _argv,
    "files": _files,
    "env": _variables,
    "cwd": _values.path_to_bytes,
    "read": _values.paths_to_bytes,
}
