"""What a scan saw. docs/scan.md describes each category."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterable
from dataclasses import dataclass


class FindingCategory(str, enum.Enum):
    NETWORK = "network"
    PATH = "path"
    SUBPROCESS = "subprocess"
    INSTALL = "install"
    OBFUSCATION = "obfuscation"
    RESOURCE = "resource"
    CREDENTIAL = "credential"
    UNPARSED = "unparsed"

    def __str__(self) -> str:
        return self.value


class FindingAction(str, enum.Enum):
    FLAG = "flag"
    BLOCK = "block"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Finding:
    category: FindingCategory
    action: FindingAction
    """What scan.mode = "block" does about it."""
    line: int
    reason: str
    """One line. It may quote the code, but never a credential."""
    hint: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}. {self.hint}"


class ScanReport(list[Finding]):
    """The findings, in the order of their lines."""

    method: str
    """How the code was read: parser, tokens or text."""
    rules: list[FindingCategory]
    """Those that the method can apply."""
    approved: bool | None
    """What the review said, if there was one."""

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


def from_json(text: str) -> ScanReport:
    report = json.loads(text)
    findings = (
        Finding(
            **each | {"category": FindingCategory(each["category"]), "action": FindingAction(each["action"])}
        )
        for each in report["findings"]
    )
    return ScanReport(findings, report["method"], map(FindingCategory, report["rules"]), report["approved"])
