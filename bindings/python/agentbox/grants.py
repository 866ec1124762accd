"""Derives a call's policy from the ceiling and a tool's manifest. See docs/reference/platforms.md."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from agentbox import _native
from agentbox._generated.policy import Limits, Rules
from agentbox._table import plain
from agentbox._values import StrPath, path_to_bytes, to_bytes, wrong_type
from agentbox.policy import Policy, policy_or_default


@dataclass
class Manifest:
    """What a tool needs. The constructor validates it and makes its paths absolute."""

    name: str
    _: KW_ONLY
    read: StrPath | Sequence[StrPath] = ()
    allow: Rules = ()
    secrets: str | Sequence[str] = ()
    programs: str | Sequence[str] = ()
    """Besides the language's runtime. "*" asks for all."""
    packages: str | Sequence[str] = ()
    tier: int | None = None
    may: str | Sequence[str] = ()
    write: StrPath | Sequence[StrPath] = ()
    user: str = "sandbox"
    writable_root: bool = False
    debuggers: bool = False
    limits: Limits | Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self).update(json.loads(_native.complete_manifest(manifest_to_json(self))))

    @classmethod
    def load(cls, path: StrPath) -> Manifest:
        """Reads a TOML file. Relative paths in it start at its folder."""
        return cls(**json.loads(_native.load_manifest(path_to_bytes("path", path))))

    @classmethod
    def from_toml(cls, text: str) -> Manifest:
        return cls(**json.loads(_native.parse_manifest(to_bytes("text", text))))


@dataclass(frozen=True)
class Explanation:
    policy: Policy
    origins: dict[str, str]
    """Where the value of each dotted key comes from."""
    withheld: list[str]
    """A line for each thing that the tool asked for and does not get in full."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def explain(
    policy: Policy | None = None,
    *,
    tool: Manifest | Mapping[str, object] | None = None,
    provisional: bool = False,
    tenant: str | None = None,
) -> Explanation:
    """The policy that a call gets under this ceiling, and where each part of it comes from."""
    document, text = _native.explain_policy(
        policy_or_default(policy)._to_json(),
        None if tool is None else manifest_to_json(tool),
        bool(provisional),
        None if tenant is None else to_bytes("tenant", tenant),
    )
    found = json.loads(document)
    origins = {row["key"]: row["origin"] for row in found["origins"]}
    return Explanation(Policy(**found["policy"]), origins, found["withheld"], text)


def check(policy: Policy) -> list[str]:
    """A line for each grant that is dangerous, or at odds with the rest."""
    return _native.check_policy(policy_or_default(policy)._to_json())


def manifest_to_json(manifest: object) -> str:
    if not isinstance(manifest, Manifest | Mapping):
        raise wrong_type("manifest", "a Manifest or a dict", manifest)
    return json.dumps(plain("", vars(manifest) if isinstance(manifest, Manifest) else manifest))
