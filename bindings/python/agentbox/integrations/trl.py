"""A reward function for TRL's trainers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agentbox import HostError, Policy, PolicyError, Sandbox
from agentbox.integrations._grading import grade


def _text_of(completion: str | Sequence[Mapping[str, Any]]) -> str:
    if isinstance(completion, str):
        return completion
    said = [message.get("content") for message in completion if message.get("role") == "assistant"]
    last = (said[-1] if said else None) or ""
    return last if isinstance(last, str) else "".join(part.get("text", "") for part in last)


@dataclass(frozen=True)
class CodeReward:
    """1 for a completion whose code passes the tests in the dataset's `column`, and otherwise 0.

    With `partial`, it is the share of cases that pass. Where the sandbox fails, it is None,
    which TRL takes as no reward from this function.
    """

    sandbox: Sandbox | Policy | None = None
    _: KW_ONLY
    column: str = "tests"
    language: str = "python"
    partial: bool = False

    @property
    def __name__(self) -> str:
        """The reward's name in TRL's logs."""
        return type(self).__qualname__

    def __call__(self, completions: Sequence[Any], **columns: Any) -> list[float | None]:
        if self.column not in columns:
            raise PolicyError(
                f"the dataset has no column {self.column!r}; name that of the tests with column="
            )
        answers = [_text_of(each) for each in completions]
        scores = grade(self.sandbox, answers, columns[self.column], self.language, self.partial)
        if faults := [each for each in scores if isinstance(each, HostError)]:
            warnings.warn(f"{len(faults)} completions were not graded: {faults[0]}", stacklevel=2)
        return [None if isinstance(each, HostError) else each for each in scores]
