"""What happened in a call."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agentbox import _native, _values, changes, findings, violation
from agentbox._values import StrPath, path_to_bytes
from agentbox.changes import Changes
from agentbox.display import Display, as_html
from agentbox.errors import RunError
from agentbox.findings import ScanReport
from agentbox.network import NetworkRequest
from agentbox.violation import Severity, Violation, ViolationKind

_SHOWN_IN_REPR = 200


class Outcome(str, enum.Enum):
    EXITED = "exited"
    SIGNALED = "signaled"
    TIMEOUT = "timeout"
    CPU_LIMIT = "cpu_limit"
    OUT_OF_MEMORY = "out_of_memory"
    COMPILE_ERROR = "compile_error"
    NOT_STARTED = "not_started"
    CANCELLED = "cancelled"
    STOPPED = "stopped"
    BLOCKED = "blocked"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int


@dataclass(frozen=True)
class Enforced:
    """The layers that were really in force."""

    isolation: str
    limits: str
    """One of cgroup-v2, cgroup-v1 and rlimit."""
    namespaces: list[str]
    seccomp: bool
    landlock: int
    """The kernel's Landlock version, or 0 if it was not used."""
    warm: bool
    """The program was a fork of a running interpreter."""
    unenforced: list[str]
    """Keys of [limits] that this host could not hold."""
    observed: bool
    """Violations of every kind were reported, and not only limits."""
    proxied: bool
    """The cell had a way out, through the proxy."""
    accelerator: str
    """Of a microVM: kvm or emulated. Otherwise empty."""
    image: str
    """The digest of filesystem.image, or empty."""
    remote_isolation: str
    """The server's level, or empty. All the rest is then its word too."""


@dataclass(frozen=True)
class CodeError:
    """An exception that ended a step of a session's interpreter."""

    name: str
    message: str
    traceback: str


@dataclass(frozen=True, repr=False)
class Result:
    outcome: Outcome
    exit_code: int | None
    signal: int | None
    start_errno: int | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool
    files: dict[str, bytes]
    """Regular files made or changed under /workspace."""
    files_deleted: list[str]
    files_omitted: dict[str, str]
    """Each name with the reason."""
    usage: Usage
    enforced: Enforced
    passed: bool | None = None
    """For a job with `expected`: whether it is ok and printed that."""
    violations: list[Violation] = field(default_factory=list)
    """The most severe first."""
    call_id: str | None = None
    """Its name in the audit log and in incidents, if there are any."""
    changes: Changes | None = None
    """For a call with an overlay."""
    value: str | None = None
    """This and the rest are for Python in a session. The repr of the last expression, unless that is None."""
    error: CodeError | None = None
    displays: list[Display] = field(default_factory=list)
    state_lost: bool = False
    """The interpreter has ended, in this step or since the last, and its variables with it."""
    stdout_tail: bytes = b""
    """The last 4 KiB of what was cut from the stream, in any call."""
    stderr_tail: bytes = b""
    requests_omitted: int = 0
    """Those past the first 9,000 or so, which only the audit log has."""
    requests: list[NetworkRequest] = field(default_factory=list)
    """Allowed or not, in the order that they ended."""
    scan: ScanReport | None = None
    """If the code was scanned."""
    file_modes: dict[str, int] = field(default_factory=dict)
    """The permissions of each of `files`."""
    folders: dict[str, int] = field(default_factory=dict)
    """Those that are new or hold `files`, with their permissions."""
    files_masked: list[str] = field(default_factory=list)
    """Those of `files` in which guarded text has become `*`."""
    output_masked: bool = False
    """The same has happened in a stream, the value, the error or a display."""

    @property
    def ok(self) -> bool:
        return self.outcome is Outcome.EXITED and self.exit_code == 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def exit_status(self) -> int:
        """The outcome as one number, in the manner of a shell and timeout(1)."""
        return _native.exit_status(self._ending())

    def summary(self) -> str:
        """How the call ended, in a few words."""
        return _native.summary(self._ending())

    def for_model(self, max_chars: int = 2000) -> str:
        """Short text for a model: the output's start and end, the error, and what was refused or withheld."""
        _values.check_size("max_chars", max_chars)
        kinds, severities = list(ViolationKind), list(Severity)
        refusals = [
            (kinds.index(v.kind), v.target, severities.index(v.severity), v.hint) for v in self.violations
        ]
        return _native.for_model(
            self._ending(),
            self.stdout_bytes,
            self.stderr_bytes,
            refusals,
            self.value,
            self.error.traceback if self.error else None,
            [dict.fromkeys(display, "") for display in self.displays],
            self.state_lost,
            (self.stdout_tail, self.stderr_tail),
            (self.files_omitted, self.files_masked, self.output_masked),
            max_chars,
        )

    def check(self) -> Result:
        """Raises RunError unless the program exited with 0."""
        try:
            _native.check(self._ending(), self.stderr_bytes)
        except RunError as error:
            error.result = self
            raise
        return self

    def save_files(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Writes `files` and `folders` under a folder, all or none, following no link."""
        contents = self.files, self.file_modes, self.folders, self.files_masked
        _native.save_files(*contents, path_to_bytes("folder", folder), bool(overwrite))

    def _ending(self) -> tuple[int | None, ...]:
        return list(Outcome).index(self.outcome), self.exit_code, self.signal, self.start_errno

    def _repr_html_(self) -> str:
        """For Jupyter. Nothing of the cell's can run script there, or load anything."""
        is_displayed = any(display.text == self.value for display in self.displays)
        notes = [str(each) for each in self.violations if each.severity > Severity.LOW]
        notes += [] if self.ok or self.error else [f"The program {self.summary()}."]
        notes += ["The interpreter's variables were lost."] * self.state_lost
        return "".join(
            [
                as_html(self.stdout),
                *(display._repr_html_() for display in self.displays),
                as_html("" if is_displayed else self.value or ""),
                as_html(self.stderr),
                as_html("\n".join(notes)),
            ]
        )

    def __repr__(self) -> str:
        parts = [f"outcome={self.outcome.value!r}"]
        for name in ("exit_code", "signal", "passed"):
            if (number := getattr(self, name)) is not None:
                parts.append(f"{name}={number}")
        for name, text in (("stdout", self.stdout), ("stderr", self.stderr), ("value", self.value)):
            if text:
                parts.append(f"{name}={_shortened(text)!r}")
        parts += [
            f"{name}=True" for name in ("truncated", "output_masked", "state_lost") if getattr(self, name)
        ]
        for name in ("files", "files_deleted", "files_omitted", "files_masked", "displays"):
            if names := list(getattr(self, name)):
                parts.append(f"{name}={_shortened(repr(names))}")
        if refused := [f"{each.kind} {each.target}" for each in self.violations]:
            parts.append(f"violations={_shortened(repr(refused))}")
        return f"Result({', '.join(parts)})"


def _shortened(text: str) -> str:
    half = _SHOWN_IN_REPR // 2
    return text if len(text) <= _SHOWN_IN_REPR else f"{text[:half]}...{text[-half:]}"


_OUTCOMES = {each.value: each for each in Outcome}
_Record = TypeVar("_Record", Result, Usage, Enforced)


def _made_of(kind: type[_Record], values: Iterable[object]) -> _Record:
    """A frozen dataclass's own constructor is several times slower."""
    record = object.__new__(kind)
    vars(record).update(zip(kind.__dataclass_fields__, values, strict=True))
    return record


def _rarer_fields(fields: tuple[Any, ...] | None) -> tuple[object, ...]:
    if fields is None:
        return None, None, None, [], False, b"", b"", 0, [], None, {}, {}, [], False
    changed, value, error, displays, *rest, requests, scan = fields[:-4]
    return (
        changed and changes.from_native(changed),
        value,
        error and CodeError(*error),
        list(map(Display, displays)),
        *rest,
        [NetworkRequest(*each) for each in requests],
        findings.from_json(scan) if scan else None,
        *fields[-4:],
    )


def from_native(fields: tuple[Any, ...]) -> Result:
    outcome, *middle, usage, enforced, passed, violations, call_id, rarer = fields
    if violations:
        violations = list(map(violation.from_native, violations))
    records = _made_of(Usage, usage), _made_of(Enforced, enforced)
    return _made_of(
        Result,
        (_OUTCOMES[outcome], *middle, *records, passed, violations, call_id or None, *_rarer_fields(rarer)),
    )
