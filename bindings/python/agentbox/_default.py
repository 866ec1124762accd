"""agentbox.run and agentbox.exec, on a Sandbox with the default policy that is made at first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentbox._generated.job import JobOptions
from agentbox._values import Data, StrPath
from agentbox.result import Result
from agentbox.sandbox import Sandbox

if TYPE_CHECKING:
    from typing_extensions import Unpack

_made: dict[None, Sandbox] = {}


def _sandbox() -> Sandbox:
    # Threads that race here each make one, and keep the first. A lock could be inherited held by a fork.
    return _made.get(None) or _made.setdefault(None, Sandbox())


def run(source: Data, **options: Unpack[JobOptions]) -> Result:
    """Sandbox.run, with the default policy."""
    return _sandbox().run(source, **options)


def exec(argv: Sequence[StrPath], **options: Unpack[JobOptions]) -> Result:
    """Sandbox.exec, with the default policy."""
    return _sandbox().exec(argv, **options)
