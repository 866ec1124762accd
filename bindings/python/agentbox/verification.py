"""The boundary test. docs/reference/verify.md describes its probes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from agentbox import _native
from agentbox._generated.parts import Enforced
from agentbox._values import StrPath, interpreter, paths_to_bytes
from agentbox.policy import Policy, policy_or_default
from agentbox.recording import AuditLog, log_fields


@dataclass(frozen=True)
class Probe:
    group: str
    name: str
    promise: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


@dataclass(frozen=True)
class Component:
    """The kernel, or a runtime."""

    name: str
    version: str
    age_days: int | None


@dataclass(frozen=True)
class Verification:
    """Printing it gives the table of `agentbox verify`."""

    ok: bool
    probes: list[Probe] = field(repr=False)
    components: list[Component]
    enforced: Enforced
    _text: str = field(repr=False)
    _junit: str = field(repr=False)

    def __str__(self) -> str:
        return self._text

    def to_junit(self) -> str:
        return self._junit


def verify(
    policy: Policy | None = None,
    *,
    preload: Sequence[str] = (),
    python: StrPath | None = None,
    audit_log: AuditLog | StrPath | None = None,
) -> Verification:
    """Tests the boundary of a policy on this host, with harmless probes. The keywords are a Sandbox's."""
    document, text, junit = _native.verify(
        policy_or_default(policy)._to_json(),
        interpreter(python),
        paths_to_bytes("preload", preload),
        log_fields(audit_log),
    )
    found = json.loads(document)
    probes = [Probe(**probe) for probe in found["probes"]]
    components = [Component(**component) for component in found["components"]]
    return Verification(found["ok"], probes, components, Enforced(**found["enforced"]), text, junit)
