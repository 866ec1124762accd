"""What the code tried and the policy refused."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any


class Severity(str, enum.Enum):
    """Honest programs raise nothing above LOW. They are ordered by gravity, also against text."""

    LOW = "low"
    HIGH = "high"
    CRITICAL = "critical"

    def __str__(self) -> str:
        return self.value

    def __lt__(self, other: str) -> bool:
        order = list(Severity)
        return order.index(self) < order.index(Severity(other))

    def __gt__(self, other: str) -> bool:
        return Severity(other) < self

    def __le__(self, other: str) -> bool:
        return not self > other

    def __ge__(self, other: str) -> bool:
        return not self < other


class ViolationKind(str, enum.Enum):
    SYSCALL = "syscall"
    WRITE = "write"
    READ = "read"
    NETWORK = "network"
    DATA_LEAK = "data_leak"
    LIMIT = "limit"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Violation:
    kind: ViolationKind
    target: str
    """The code chose it. It is one line, with no control characters."""
    severity: Severity
    count: int
    hint: str
    """What to do instead. None of it comes from the code."""

    def __str__(self) -> str:
        times = f", {self.count} times" if self.count > 1 else ""
        return f"blocked {self.kind} {self.target} ({self.severity}{times}). {self.hint}"


def from_native(fields: tuple[Any, ...]) -> Violation:
    kind, target, severity, count, hint = fields
    return Violation(ViolationKind(kind), target, Severity(severity), count, hint)
