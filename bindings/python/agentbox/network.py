"""Rules, secrets and the record of requests. docs/network.md describes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from agentbox import _values
from agentbox._values import Data, StrPath, Time


@dataclass
class NetworkRule:
    """An entry of network.allow that says more than its host."""

    host: str
    _: KW_ONLY
    methods: Sequence[str] | None = None
    paths: Sequence[str] | None = None
    internal: bool = False
    inspect: bool = True
    public_only: bool = False


@dataclass(kw_only=True)
class Secret:
    """A row of the [secrets] table. It says where the value comes from, and never holds it."""

    from_env: str | None = None
    from_file: StrPath | None = None
    hosts: Sequence[str] = ()
    headers: Sequence[str] = ("Authorization",)
    ttl: Time | None = None
    file: bool = False


@dataclass(frozen=True)
class SecretRequest:
    """What a function that mints a secret is told."""

    name: str
    ttl: float | None
    agent: str
    tenant: str
    task: str


@dataclass(frozen=True)
class NetworkRequest:
    """One HTTP request, or one connection that was not read as HTTP."""

    protocol: str
    """One of https, http, tls and tcp."""
    host: str
    port: int
    method: str
    path: str
    allowed: bool
    status: int
    """Of the reply that the code got, or 0 for none."""
    reason: str
    """Why it was refused or failed."""
    secrets: list[str]
    """The names of those that were put in."""
    bytes_sent: int
    bytes_received: int
    seconds: float


SecretCallback = Callable[[SecretRequest], Data]
Rules = str | NetworkRule | Sequence[str | NetworkRule | Mapping[str, object]]


def minting(functions: Mapping[str, SecretCallback] | None) -> dict[bytes, Callable[..., bytes]]:
    return {
        _values.to_bytes("secrets", name): _minting(f"secrets[{name!r}]", function)
        for name, function in _values.items_of("secrets", functions)
    }


def _minting(place: str, function: Any) -> Callable[..., bytes]:
    _values.check_callable(place, function)
    return lambda *fields: _values.to_bytes(f"what {place} returned", function(SecretRequest(*fields)))
