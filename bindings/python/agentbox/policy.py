"""What code may use. The C++ library checks every value; docs/reference/policy-keys.md lists them."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentbox import _native
from agentbox._generated.policy import ENTRIES, TABLES, PolicyFields, PolicyKeys
from agentbox._table import complete, plain
from agentbox._values import StrPath, path_to_bytes, to_bytes, wrong_type
from agentbox.errors import PolicyError

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Policy(PolicyFields):
    """What code may use. It takes one keyword for each top-level key of the TOML form."""

    _name = ""

    def __init__(self, **keys: Unpack[PolicyKeys]) -> None:
        values = self._completed({key: value for key, value in keys.items() if value is not None})
        self._fill(values, values)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Reads a TOML file. Relative paths in it start at its folder."""
        return cls._from_json(_native.load_policy(path_to_bytes("path", path)))

    @classmethod
    def from_toml(cls, text: str) -> Self:
        return cls._from_json(_native.parse_policy(to_bytes("text", text)))

    @classmethod
    def _from_json(cls, complete: str) -> Self:
        return cls._restore(cls._typed(json.loads(complete)))

    def to_toml(self) -> str:
        return _native.policy_to_toml(self._to_json())

    def _copy(self) -> Self:
        return copy.deepcopy(self)

    def _to_json(self) -> str:
        return json.dumps(plain("", self))

    def _set(self, key: str, value: object) -> None:
        if key == "preset":
            raise PolicyError("preset: it only gives the other keys their start; use Policy(preset=...)")
        vars(self)[key] = self._completed({"preset": self.preset, key: value})[key]

    @classmethod
    def _completed(cls, keys: Mapping[str, object]) -> dict[str, Any]:
        return cls._typed(complete(keys))

    @staticmethod
    def _typed(document: dict[str, Any]) -> dict[str, Any]:
        return (
            document
            | {key: table._restore(document[key]) for key, table in TABLES.items()}
            | {
                key: {name: kind(**row) for name, row in document[key].items()}
                for key, kind in ENTRIES.items()
            }
        )


def within(wanted: float | None, limit: float | None) -> float | None:
    """Narrows a limit to the time or size that a model or client asks for. None is no limit."""
    if wanted is None or not wanted > 0:
        return limit
    return wanted if limit is None else min(wanted, limit)


def policy_or_default(policy: Policy | None) -> Policy:
    if policy is None:
        return Policy()
    if not isinstance(policy, Policy):
        raise wrong_type("policy", "a Policy, from Policy(...) or Policy.load(path)", policy)
    return policy
