"""Reads code without running it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agentbox import _native, _values
from agentbox._generated.job import Job
from agentbox._values import Data, StrPath
from agentbox.findings import ScanReport
from agentbox.policy import Policy, policy_or_default

ReviewCallback = Callable[[Job, ScanReport], bool]

_scanners: dict[object, _native.Scanner] = {}


def scan(
    source: Data, language: str = "python", policy: Policy | None = None, *, python: StrPath | None = None
) -> ScanReport:
    """Judges source against a policy, whatever its scan.mode. It is parsed in a cell, by `python`."""
    interpreter = _values.interpreter(python)
    document, host = None, None
    if policy is not None:
        document = policy_or_default(policy)._to_json()
        host = str(policy.isolation), policy.limits.cgroup, policy.limits.move_to_leaf
    key = interpreter, host
    # Threads that race here each make one, and keep the first. A lock could be inherited held by a fork.
    scanner = _scanners.get(key) or _scanners.setdefault(key, _native.Scanner(document or "{}", interpreter))
    return scanner.scan(_values.to_bytes("source", source), _values.to_bytes("language", language), document)


def reviewing(review: ReviewCallback | None) -> Callable[..., bool] | None:
    if review is None:
        return None
    _values.check_callable("review", review)

    def ask(report: ScanReport, source: str, argv: list[str], language: str, names: dict[str, Any]) -> bool:
        given = {key: name for key, name in names.items() if name}
        answer: object = review(Job(source, argv=argv or None, language=language, **given), report)
        # Any other value, such as a coroutine or "no", would pass for a yes.
        if not isinstance(answer, bool):
            raise _values.wrong_type("what review returned", "True or False", answer)
        return answer

    return ask
