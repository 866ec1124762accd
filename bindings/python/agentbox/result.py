"""What happened in a call."""

from __future__ import annotations

from dataclasses import dataclass

from agentbox import _native, _values
from agentbox._generated.parts import Outcome, Severity
from agentbox._generated.result import ResultFields
from agentbox._values import StrPath, path_to_bytes
from agentbox.display import as_html
from agentbox.errors import RunError

_SHOWN_IN_REPR = 200


@dataclass(frozen=True, repr=False)
class Result(ResultFields):
    """What happened in a call."""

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
        return _native.exit_status(self)

    def summary(self) -> str:
        """How the call ended, in a few words."""
        return _native.summary(self)

    def for_model(self, max_chars: int = 2000) -> str:
        """Short text for a model: output, displays, value, error, limits, refusals and files' names."""
        _values.check_size("max_chars", max_chars)
        return _native.for_model(self, max_chars)

    def check(self) -> Result:
        """Raises RunError unless the program exited with 0."""
        try:
            _native.check(self)
        except RunError as error:
            error.result = self
            raise
        return self

    def save_files(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Writes `files` and `folders` under a folder, all or none, following no link."""
        _native.save_files(self, path_to_bytes("folder", folder), bool(overwrite))

    def _repr_html_(self) -> str:
        """HTML for Jupyter. The cell's output cannot run scripts or load anything there."""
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
