"""One call, as a value."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypedDict

from agentbox import _values
from agentbox._values import Data, StrPath, Time
from agentbox.errors import PolicyError

OutputCallback = Callable[[str], object]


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


class Request:
    """A job in the form that the library takes, and the state of its callbacks."""

    def __init__(self, job: Job) -> None:
        self._streams: list[tuple[codecs.IncrementalDecoder, OutputCallback]] = []
        self.fields: dict[str, object] = {
            "source": _values.to_bytes("source", job.source),
            "argv": _argv(job.argv),
            "language": _values.to_bytes("language", job.language),
            "input": b"" if job.input is None else _values.to_bytes("input", job.input),
            "files": {
                _values.path_to_bytes("files", name): _values.to_bytes(f"files[{name!r}]", data)
                for name, data in _values.items_of("files", job.files)
            },
            "env": {
                _values.to_bytes("env", name): _values.path_to_bytes(f"env[{name!r}]", value)
                for name, value in _values.items_of("env", job.env)
            },
            "timeout": None if job.timeout is None else _values.time_to_text("timeout", job.timeout),
            "cwd": b"" if job.cwd is None else _values.path_to_bytes("cwd", job.cwd),
            "read": [] if job.read is None else _values.paths_to_bytes("read", job.read),
            "on_stdout": self._decoding("on_stdout", job.on_stdout),
            "on_stderr": self._decoding("on_stderr", job.on_stderr),
        }

    def flush(self) -> None:
        """Delivers the start of a character that the program never finished."""
        for decoder, callback in self._streams:
            if rest := decoder.decode(b"", final=True):
                callback(rest)

    def _decoding(self, place: str, callback: OutputCallback | None) -> Callable[[bytes], None] | None:
        if callback is None:
            return None
        if not callable(callback):
            raise _values.wrong_type(place, "a function", callback)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._streams.append((decoder, callback))

        def deliver(chunk: bytes) -> None:
            if (text := decoder.decode(chunk)) and hasattr(returned := callback(text), "cr_await"):
                returned.close()  # type: ignore[attr-defined]
                raise PolicyError(f"{place}: it is never awaited; give a plain function")

        return deliver


def _argv(argv: Sequence[StrPath] | None) -> list[bytes]:
    if argv is None:
        return []
    if isinstance(argv, str | bytes):
        raise PolicyError(
            'argv: expected a list, as in ["ls", "-l"]; for a shell, use run(..., language="bash")'
        )
    if not (arguments := _values.paths_to_bytes("argv", argv)):
        raise PolicyError("argv: the list is empty; name a program")
    return arguments
