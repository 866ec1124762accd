"""Reads and changes the store that provisional.store names. docs/reference/platforms.md gives the rules."""

from __future__ import annotations

import builtins
from dataclasses import dataclass

from agentbox import _native
from agentbox._values import StrPath, TextEnum, path_to_bytes, to_bytes
from agentbox.recording import AuditLog, log_fields


class Standing(TextEnum):
    PROVISIONAL = "provisional"
    TRUSTED = "trusted"
    QUARANTINED = "quarantined"


@dataclass(frozen=True)
class _Agent:
    agent: str
    agent_version: str
    tenant: str
    standing: Standing


@dataclass(frozen=True)
class Record(_Agent):
    clean_calls: int
    """Consecutive clean calls while provisional."""
    refusals: int
    """Refused attempts, counted against provisional.budget."""


@dataclass(frozen=True)
class Event(_Agent):
    time: str
    by: str
    """Who made the change. Empty if it was automatic."""
    reason: str


def list(store: StrPath) -> builtins.list[Record]:
    rows = _native.list_agents(path_to_bytes("store", store))
    return [Record(*row[:3], Standing(row[3]), *row[4:]) for row in rows]


def history(store: StrPath) -> builtins.list[Event]:
    """Every change of standing, oldest first."""
    rows = _native.agents_history(path_to_bytes("store", store))
    return [Event(row[0], row[1], row[2], Standing(row[3]), *row[4:]) for row in rows]


def set(
    store: StrPath,
    agent: str,
    standing: Standing | str,
    *,
    by: str,
    reason: str = "",
    agent_version: str = "",
    tenant: str = "",
    audit_log: AuditLog | StrPath | None = None,
) -> None:
    """Sets an agent's standing by hand. Any standing but quarantined refills its budget."""
    _native.set_standing(
        path_to_bytes("store", store),
        [to_bytes("agent", agent), to_bytes("agent_version", agent_version), to_bytes("tenant", tenant)],
        to_bytes("standing", standing),
        to_bytes("by", by),
        to_bytes("reason", reason),
        log_fields(audit_log),
    )
