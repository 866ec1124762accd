"""What the code tried and the policy refused."""

from __future__ import annotations

from dataclasses import dataclass

from agentbox._generated.parts import ViolationFields


@dataclass(frozen=True)
class Violation(ViolationFields):
    def __str__(self) -> str:
        if self.kind == "limit":
            return f"reached {self.target}. {self.hint}"
        times = f", {self.count} times" if self.count > 1 else ""
        return f"blocked {self.kind} {self.target} ({self.severity}{times}). {self.hint}"
