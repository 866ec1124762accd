"""What the adapters share."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from agentbox import Error, Outcome, Policy, Result, Sandbox, Severity
from agentbox.integrations._description import Description, describe
from agentbox.integrations._renewal import reason_of, renew
from agentbox.policy import policy_or_default
from agentbox.session import SessionOptions

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

MOST_CHARACTERS = 20_000
"""The most characters of a result to show a model."""

REFUSED = 126
"""The status of a command that cannot be given to a cell, such as one with a NUL."""

_MOST_IMAGES = 10
_LARGEST_IMAGE = 5 << 20
_IMAGE_TYPES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


@functools.lru_cache(16)
def _kept_sandbox(policy: str, options: tuple[tuple[str, Any], ...]) -> Sandbox:
    return Sandbox(Policy._from_json(policy), **dict(options))


def sandbox_for(given: Sandbox | Policy | None, **options: Any) -> Sandbox:
    """Returns the given Sandbox, or a cached one for a policy. `options` must be hashable."""
    if isinstance(given, Sandbox):
        return given
    return _kept_sandbox(policy_or_default(given)._to_json(), tuple(sorted(options.items())))


def sandbox_for_interpreter(given: Sandbox | Policy | None) -> Sandbox:
    """With no policy, a model gets room for ordinary work on data, which the default limits lack."""
    return sandbox_for(Policy(preset="large") if given is None else given)


class SessionHolder:
    """Opens and holds a session, given a Sandbox or a policy. `options` are those of Sandbox.session."""

    def __init__(self, sandbox: Sandbox | Policy | None = None, **options: Unpack[SessionOptions]) -> None:
        self._box = sandbox_for_interpreter(sandbox)
        self._options = options
        self._longest = self._box.policy.limits.timeout
        self._renewing = threading.Lock()
        self._is_closed = False
        self._carried = ""
        self.session = self._box.session(**options)

    @functools.cached_property
    def _description(self) -> Description:
        return describe(self._box, self.session, self._options)

    def _after_ending(self, error: Error) -> str:
        """Tells the model why the session has ended, and opens another if it was only idle.

        Any other ending is a limit on all the model's work. Raises `error` if it is not about an ending.
        """
        if not str(error).startswith("this session is closed"):
            raise error
        with self._renewing:
            if "limits.session_idle" not in str(error) or self._is_closed:
                return f"{reason_of(error)}."
            if self.session.closed:
                renewal = renew(self._box, self.session, self._options)
                self.session, self._carried = renewal.session, renewal.carried
            return f"{reason_of(error)}. The next call has a new one, with {self._carried}."

    def close(self) -> None:
        self._is_closed = True
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def has_timed_out(result: Result) -> bool:
    return result.outcome in (Outcome.TIMEOUT, Outcome.CPU_LIMIT)


def notes_on(result: Result, *, even_if_ok: bool = False) -> str:
    """What a model cannot tell from a failed command's own output, as lines to put after it.

    `even_if_ok` is for output that no program parses.
    """
    if result.ok and not even_if_ok:
        return ""
    # A withheld secret is no incident, but nothing else would explain the server's refusal.
    notes = [
        str(each)
        for each in result.violations
        if each.severity > Severity.LOW or (each.kind == "network" and each.target.startswith("secret "))
    ][:10]
    limits = [each for each in result.violations if each.kind == "limit"]
    # The host may have named the limit on standard error, as it killed the program.
    notes += [each.hint if result.stderr.endswith(f" {each.target}\n") else str(each) for each in limits]
    is_explained = bool(limits) and (has_timed_out(result) or result.outcome is Outcome.OUT_OF_MEMORY)
    if result.outcome is not Outcome.EXITED and not is_explained:
        notes.append(f"the program {result.summary()}")
    return "".join(f"\nagentbox: {note}" for note in notes)


def image_type(data: bytes) -> str | None:
    return next((name for magic, name in _IMAGE_TYPES.items() if data.startswith(magic)), None)


def text_and_images(result: Result) -> tuple[str, list[tuple[str, bytes]]]:
    """A result for a model that can see. The images, each with its type, are displays or else files."""

    def among(candidates: Iterable[bytes]) -> list[tuple[str, bytes]]:
        return [(kind, data) for data in candidates if (kind := image_type(data))]

    shown = among(display.png or display.get("image/jpeg", b"") for display in result.displays)
    images = shown or among(result.files.values())
    attached = [(kind, data) for kind, data in images if len(data) <= _LARGEST_IMAGE][:_MOST_IMAGES]
    note = ""
    if len(attached) < len(shown):
        note = (
            f"\nOnly {len(attached)} of the {len(shown)} images are attached: "
            f"a call gives up to {_MOST_IMAGES}, of up to {_LARGEST_IMAGE >> 20} MiB each."
        )
    return result.for_model(MOST_CHARACTERS - len(note)) + note, attached
