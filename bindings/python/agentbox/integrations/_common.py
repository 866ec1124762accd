"""What the adapters share."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from agentbox import Outcome, Policy, Result, Sandbox, Severity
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


class SessionHolder:
    """Opens and holds a session, given a Sandbox or a policy. `options` are those of Sandbox.session."""

    def __init__(self, sandbox: Sandbox | Policy | None = None, **options: Unpack[SessionOptions]) -> None:
        box = sandbox_for(sandbox)
        self._longest = box.policy.limits.timeout
        self.session = box.session(**options)

    def close(self) -> None:
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def has_timed_out(result: Result) -> bool:
    return result.outcome in (Outcome.TIMEOUT, Outcome.CPU_LIMIT)


def notes_on(result: Result) -> str:
    """What a model cannot tell from a failed command's own output, as lines to put after it."""
    notes = [str(each) for each in result.violations if each.severity > Severity.LOW][:10]
    notes += [] if result.outcome is Outcome.EXITED else [f"the program {result.summary()}"]
    return "" if result.ok else "".join(f"\nagentbox: {note}" for note in notes)


def image_type(data: bytes) -> str | None:
    return next((name for magic, name in _IMAGE_TYPES.items() if data.startswith(magic)), None)


def images_in(result: Result) -> list[tuple[str, bytes]]:
    """The images among a result's displays, or else among its files, each with its MIME type."""

    def among(candidates: Iterator[bytes]) -> list[tuple[str, bytes]]:
        small = (data for data in candidates if len(data) <= _LARGEST_IMAGE)
        return [(kind, data) for data in small if (kind := image_type(data))][:_MOST_IMAGES]

    shown = (display.png or display.get("image/jpeg", b"") for display in result.displays)
    return among(shown) or among(iter(result.files.values()))
