"""What a scan saw. docs/reference/scan.md describes each category."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from agentbox._generated.parts import FindingAction, FindingCategory, FindingFields


@dataclass(frozen=True)
class Finding(FindingFields):
    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}. {self.hint}"


class ScanReport(list[Finding]):
    """The findings, in the order of their lines."""

    method: str
    """How the code was read: parser, tokens or text."""
    rules: list[FindingCategory]
    """The categories that `method` can detect."""
    approved: bool | None
    """The answer of the review callback, if it was asked."""

    def __init__(
        self,
        findings: Iterable[Finding] = (),
        method: str = "",
        rules: Iterable[FindingCategory] = (),
        approved: bool | None = None,
    ) -> None:
        super().__init__(findings)
        self.method, self.rules, self.approved = method, list(rules), approved

    @property
    def findings(self) -> list[Finding]:
        return list(self)

    @property
    def blocks(self) -> bool:
        return any(finding.action is FindingAction.BLOCK for finding in self)
