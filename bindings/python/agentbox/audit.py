"""Reads and adds to an audit log, as `agentbox audit` does."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from agentbox import _native
from agentbox._values import StrPath, interpreter, path_to_bytes, paths_to_bytes, to_bytes
from agentbox.policy import Policy, policy_or_default
from agentbox.recording import AuditLog, log_fields
from agentbox.result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

Log = AuditLog | StrPath


class Trust(TypedDict, total=False):
    """Facts from outside a log to verify it against."""

    keys: StrPath | Sequence[StrPath]
    reviewer_keys: StrPath | Sequence[StrPath]
    head: str
    after: str


class Filter(TypedDict, total=False):
    call_id: str
    agent: str
    tenant: str
    task: str
    type: str
    outcome: str
    severity: str
    since: str
    until: str


@dataclass(frozen=True)
class Integrity:
    ok: bool
    records: int
    head: str
    faults: list[str]
    notes: list[str]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Difference:
    field: str
    recorded: str
    replayed: str


@dataclass(frozen=True)
class Replay:
    result: Result
    differences: list[Difference]
    withheld: list[str]
    """Grants of the recorded call that the policy does not allow."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Proposal:
    policy: Policy
    diff: str
    """Against the current policy. Empty if there is no change."""
    notes: list[str]
    """What was left out, and what the log cannot show."""


def verify(log: Log, **trust: Unpack[Trust]) -> Integrity:
    """Finds edited, missing and reordered records."""
    document, text = _native.verify_log(_path(log), _trust(trust))
    return Integrity(**json.loads(document), _text=text)


def show(log: Log, **filters: Unpack[Filter]) -> list[dict[str, Any]]:
    """Returns the records that match every filter. The code's text in them is not escaped."""
    return [json.loads(record) for record in _native.records(_path(log), _filter(filters))]


def learn(log: Log, policy: Policy | None = None, **filters: Unpack[Filter]) -> Proposal:
    """Proposes the smallest policy that fits the log's calls, for a person to accept. Writes nothing."""
    found = json.loads(_native.learn(_path(log), policy_or_default(policy)._to_json(), _filter(filters)))
    return Proposal(Policy(**found["policy"]), found["diff"], found["notes"])


def replay(
    log: Log, call_id: str = "", *, policy: Policy | None = None, python: StrPath | None = None
) -> Replay:
    """Runs a recorded call again, by default the last, under a policy that the log can only narrow."""
    document, text, result = _native.replay(
        _path(log), to_bytes("call_id", call_id), policy_or_default(policy)._to_json(), interpreter(python)
    )
    found = json.loads(document)
    differences = [Difference(**each) for each in found["differences"]]
    return Replay(result, differences, found["withheld"], text)


def review_policy(log: AuditLog, policy: Policy, *, by: str, note: str = "") -> str:
    """Records a review, signed with the log's key. Returns the new head, as record_finding and respond do."""
    reviewed = policy_or_default(policy)._to_json()
    return _native.review_policy(log_fields(log), to_bytes("by", by), reviewed, to_bytes("note", note))


def record_finding(log: AuditLog, finding: str, *, by: str, fix: str = "") -> str:
    return _native.record_finding(
        log_fields(log), to_bytes("by", by), to_bytes("finding", finding), to_bytes("fix", fix)
    )


def respond(log: Log, incident: str, *, by: str, action: str) -> str:
    """Records a response. `incident` may be a call's id, for all of that call's incidents."""
    return _native.respond(
        log_fields(log), to_bytes("incident", incident), to_bytes("by", by), to_bytes("action", action)
    )


def report(log: Log, declared: Policy | Sequence[Policy] = (), **trust: Unpack[Trust]) -> str:
    """Returns a self-contained HTML report. `declared` are the policies that should be in force."""
    policies = declared if isinstance(declared, Sequence) else [declared]
    return _native.report(
        _path(log), [policy_or_default(each)._to_json() for each in policies], _trust(trust)
    )


def _path(log: Log) -> bytes:
    return path_to_bytes("log", log.path if isinstance(log, AuditLog) else log)


def _refuse_unknown(given: Trust | Filter, known: type[Trust | Filter]) -> None:
    for name in given.keys() - known.__annotations__.keys():
        raise TypeError(f"there is no keyword {name!r}; use {', '.join(known.__annotations__)}")


def _filter(filters: Filter) -> list[bytes]:
    _refuse_unknown(filters, Filter)
    return [to_bytes(name, filters.get(name) or "") for name in Filter.__annotations__]


def _trust(trust: Trust) -> tuple[list[bytes], list[bytes], bytes, bytes]:
    _refuse_unknown(trust, Trust)
    keys, reviewer_keys = (paths_to_bytes(name, trust.get(name, ())) for name in ("keys", "reviewer_keys"))
    head, after = (to_bytes(name, trust.get(name, "")) for name in ("head", "after"))
    return keys, reviewer_keys, head, after
