"""Functions that mint secrets. docs/reference/network.md describes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agentbox import _values
from agentbox._values import Data


@dataclass(frozen=True)
class SecretRequest:
    """What a function that mints a secret is told."""

    name: str
    ttl: float | None
    agent: str
    tenant: str
    task: str


SecretCallback = Callable[[SecretRequest], Data]


def minting(functions: Mapping[str, SecretCallback] | None) -> dict[bytes, Callable[..., bytes]]:
    return {
        _values.to_bytes("secrets", name): _minting(f"secrets[{name!r}]", function)
        for name, function in _values.items_of("secrets", functions)
    }


def _minting(place: str, function: Any) -> Callable[..., bytes]:
    _values.check_callable(place, function)
    return lambda *fields: _values.to_bytes(f"what {place} returned", function(SecretRequest(*fields)))
