"""What works on this host, what does not, and how to fix it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Literal

from agentbox import _native
from agentbox._values import interpreter
from agentbox.policy import Policy, policy_or_default


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "weak", "failed", "absent"]
    """Calls still run if "weak", but not if "failed". An "absent" level is not ready and not asked for."""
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
    document, text = _native.doctor(policy_or_default(policy)._to_json(), interpreter(None))
    found = json.loads(document)
    return Diagnosis(found["ok"], [Check(**check) for check in found["checks"]], text)
