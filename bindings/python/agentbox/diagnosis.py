"""What works on this host, what does not, and how to fix it."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass, field
from typing import Literal

from agentbox import _native
from agentbox._values import path_to_bytes, wrong_type
from agentbox.policy import Policy


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "weak", "failed"]
    """Calls still run with a weak one, and not with a failed one."""
    detail: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    """Printing it gives the table of `agentbox doctor`."""

    ok: bool
    checks: list[Check]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def doctor(policy: Policy | None = None) -> Diagnosis:
    """Builds real cells under a policy, and runs a program in each."""
    if policy is None:
        policy = Policy()
    if not isinstance(policy, Policy):
        raise wrong_type("policy", "a Policy", policy)
    document, text = _native.doctor(policy._to_json(), path_to_bytes("python", sys.executable or ""))
    found = json.loads(document)
    return Diagnosis(found["ok"], [Check(**check) for check in found["checks"]], text)
