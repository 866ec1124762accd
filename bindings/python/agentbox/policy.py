"""What code may use. The C++ library reads and checks every value; docs/policy.md describes them."""

from __future__ import annotations

import copy
import dataclasses
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypedDict

from agentbox import _native
from agentbox._values import StrPath, Time, path_to_bytes, to_bytes, wrong_type
from agentbox.errors import PolicyError
from agentbox.network import NetworkRule, Rules, Secret

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class LimitKeys(TypedDict, total=False):
    timeout: Time | None
    cpu_time: Time | None
    cpus: float | str | None
    memory: int | str | None
    disk: int | str | None
    disk_io: int | str | None
    processes: int | str | None
    open_files: int | str | None
    output: int | str | None
    session_idle: Time | None
    session_lifetime: Time | None
    require_cgroups: bool
    cgroup: StrPath | None
    move_to_leaf: bool


class FilesystemKeys(TypedDict, total=False):
    read: StrPath | Sequence[StrPath]
    hide: str | Sequence[str]
    proc: bool
    execute: Literal["all", "runtime"]
    programs: StrPath | Sequence[StrPath]
    image: StrPath | None
    image_size: int | str


class MicrovmKeys(TypedDict, total=False):
    accelerator: Literal["kvm", "emulated"]


class RemoteKeys(TypedDict, total=False):
    url: str
    token_env: str
    ca: StrPath | None
    insecure: bool


class ObserveKeys(TypedDict, total=False):
    enabled: bool
    reads: bool
    stop_on: str


class NetworkKeys(TypedDict, total=False):
    allow: Rules
    upstream_ca: StrPath | None
    upstream_proxy: str | None
    upstream_login_env: str | None
    rate: int | str | None
    connections: int | str | None
    upload: int | str | None
    download: int | str | None


class DataLossKeys(TypedDict, total=False):
    detect: str | Sequence[str]
    patterns: str | Sequence[str]
    redact: bool


class PackagesKeys(TypedDict, total=False):
    approved: str | Sequence[str]


class ScanKeys(TypedDict, total=False):
    mode: Literal["off", "flag", "block"]
    subprocess: Literal["flag", "block"]


class RiskKeys(TypedDict, total=False):
    tier: int | None
    may: str | Sequence[str]
    scan: str | Sequence[str]
    isolation: Mapping[str, str]


class ProvisionalKeys(TypedDict, total=False):
    store: StrPath | None
    network: bool
    promote_after: int | str | None
    budget: int | str | None
    timeout: Time | None
    cpus: float | str | None
    memory: int | str | None
    processes: int | str | None


class PolicyKeys(TypedDict, total=False):
    version: int
    preset: str
    isolation: str | Sequence[str]
    warm: bool
    limits: Limits | Mapping[str, object] | None
    filesystem: Filesystem | Mapping[str, object] | None
    observe: Observe | Mapping[str, object] | None
    environment: Mapping[str, str] | None
    languages: Mapping[str, Language | Mapping[str, object]] | None
    network: Network | Mapping[str, object] | None
    secrets: Mapping[str, Secret | Mapping[str, object]] | None
    data_loss: DataLoss | Mapping[str, object] | None
    packages: Packages | Mapping[str, object] | None
    scan: Scan | Mapping[str, object] | None
    risk: Risk | Mapping[str, object] | None
    provisional: Provisional | Mapping[str, object] | None
    tenants: Mapping[str, Quota | Mapping[str, object]] | None
    microvm: Microvm | Mapping[str, object] | None
    remote: Remote | Mapping[str, object] | None


def plain(place: str, value: object) -> object:
    if isinstance(value, _Table):
        value = value._chosen_values()
    elif isinstance(value, Language | Secret | Quota):
        value = vars(value)
    elif isinstance(value, NetworkRule):
        value = {key: item for key, item in vars(value).items() if item is not None}
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(f"{place}.{key}".lstrip("."), item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(place, item) for item in value]
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise wrong_type(place, "text, a number, a list or a dict", value)


def _complete(keys: Mapping[str, object]) -> dict[str, Any]:
    """Every key of the policy that has these, in plain units."""
    document: dict[str, Any] = json.loads(_native.complete_policy(json.dumps(plain("", keys))))
    return document


class _Table:
    """A table of keys that checks each value as it is set, and remembers which ones were chosen."""

    __slots__ = ("__dict__", "_chosen")
    _chosen: set[str]
    _name: ClassVar[str]

    @classmethod
    def _completed(cls, keys: Mapping[str, object]) -> dict[str, Any]:
        table: dict[str, Any] = _complete({cls._name: keys})[cls._name]
        return table

    @classmethod
    def _restore(cls, values: dict[str, Any], chosen: Iterable[str] | None = None) -> Self:
        table = cls.__new__(cls)
        table._fill(values, values if chosen is None else chosen)
        return table

    def _fill(self, values: dict[str, Any], chosen: Iterable[str]) -> None:
        vars(self).update(values)
        object.__setattr__(self, "_chosen", set(chosen))

    def _chosen_values(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key in self._chosen}

    def _set(self, key: str, value: object) -> None:
        vars(self)[key] = self._completed({key: value})[key]
        self._chosen.add(key)

    if not TYPE_CHECKING:  # A type checker would take any name for a key.

        def __setattr__(self, key: str, value: object) -> None:
            self._set(key, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[object, ...]:
        return self._restore, (dict(vars(self)), self._chosen)

    def __repr__(self) -> str:
        """The call that makes it, without the keys that have their default."""
        defaults = self._completed({})
        changed = (f"{key}={value!r}" for key, value in vars(self).items() if value != defaults[key])
        return f"{type(self).__name__}({', '.join(changed)})"


class Limits(_Table):
    """The [limits] table. Times read back as seconds, sizes as bytes, and no limit as None."""

    _name = "limits"
    timeout: float | None
    cpu_time: float | None
    cpus: float | None
    memory: int | None
    disk: int | None
    disk_io: int | None
    processes: int | None
    open_files: int | None
    output: int | None
    session_idle: float | None
    session_lifetime: float | None
    require_cgroups: bool
    cgroup: str | None
    move_to_leaf: bool

    def __init__(self, **keys: Unpack[LimitKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Filesystem(_Table):
    """The [filesystem] table."""

    _name = "filesystem"
    read: list[str]
    hide: list[str]
    proc: bool
    execute: Literal["all", "runtime"]
    programs: list[str]
    image: str | None
    image_size: int

    def __init__(self, **keys: Unpack[FilesystemKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Microvm(_Table):
    """The [microvm] table."""

    _name = "microvm"
    accelerator: Literal["kvm", "emulated"]

    def __init__(self, **keys: Unpack[MicrovmKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Remote(_Table):
    """The [remote] table."""

    _name = "remote"
    url: str
    token_env: str
    ca: str | None
    insecure: bool

    def __init__(self, **keys: Unpack[RemoteKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Observe(_Table):
    """The [observe] table."""

    _name = "observe"
    enabled: bool
    reads: bool
    stop_on: Literal["never", "low", "high", "critical"]

    def __init__(self, **keys: Unpack[ObserveKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Network(_Table):
    """The [network] table. A rule that is only a host reads back as text, and any other as a dict."""

    _name = "network"
    allow: list[str | dict[str, Any]]
    upstream_ca: str | None
    upstream_proxy: str | None
    upstream_login_env: str | None
    rate: int | None
    connections: int | None
    upload: int | None
    download: int | None

    def __init__(self, **keys: Unpack[NetworkKeys]) -> None:
        self._fill(self._completed(keys), keys)


class DataLoss(_Table):
    """The [data_loss] table."""

    _name = "data_loss"
    detect: list[str]
    patterns: list[str]
    redact: bool

    def __init__(self, **keys: Unpack[DataLossKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Packages(_Table):
    """The [packages] table."""

    _name = "packages"
    approved: list[str]

    def __init__(self, **keys: Unpack[PackagesKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Scan(_Table):
    """The [scan] table."""

    _name = "scan"
    mode: Literal["off", "flag", "block"]
    subprocess: Literal["flag", "block"]

    def __init__(self, **keys: Unpack[ScanKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Risk(_Table):
    """The [risk] table."""

    _name = "risk"
    tier: int | None
    may: list[str]
    scan: list[str]
    isolation: dict[str, str]

    def __init__(self, **keys: Unpack[RiskKeys]) -> None:
        self._fill(self._completed(keys), keys)


class Provisional(_Table):
    """The [provisional] table."""

    _name = "provisional"
    store: str | None
    network: bool
    promote_after: int | None
    budget: int | None
    timeout: float | None
    cpus: float | None
    memory: int | None
    processes: int | None

    def __init__(self, **keys: Unpack[ProvisionalKeys]) -> None:
        self._fill(self._completed(keys), keys)


@dataclasses.dataclass(kw_only=True)
class Quota:
    """A row of the [tenants] table, for all of that tenant's cells together."""

    cpus: float | str | None = 2
    memory: int | str | None = "2GiB"
    processes: int | str | None = 256
    concurrency: int | str | None = 8


@dataclasses.dataclass(kw_only=True)
class Language:
    """A row of the [languages] table."""

    file: str = ""
    compile: Sequence[str] = ()
    run: Sequence[str] = ()
    expose: Sequence[StrPath] = ()


class Policy(_Table):
    """What code may use. It takes one keyword for each top-level key of the TOML form."""

    _name = ""
    version: int
    preset: str
    isolation: str | list[str]
    warm: bool
    limits: Limits
    filesystem: Filesystem
    observe: Observe
    environment: dict[str, str]
    languages: dict[str, Language]
    network: Network
    secrets: dict[str, Secret]
    data_loss: DataLoss
    packages: Packages
    scan: Scan
    risk: Risk
    provisional: Provisional
    tenants: dict[str, Quota]
    microvm: Microvm
    remote: Remote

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
        return cls._typed(_complete(keys))

    @staticmethod
    def _typed(document: dict[str, Any]) -> dict[str, Any]:
        tables = [table for table in _Table.__subclasses__() if table._name in document]
        rows = {"languages": Language, "secrets": Secret, "tenants": Quota}
        return (
            document
            | {table._name: table._restore(document[table._name]) for table in tables}
            | {key: {name: kind(**row) for name, row in document[key].items()} for key, kind in rows.items()}
        )


def within(wanted: float | None, limit: float | None) -> float | None:
    """For a time or size that somebody other than the operator asks for. It can only be lower."""
    if wanted is None or not wanted > 0:
        return limit
    return wanted if limit is None else min(wanted, limit)


def policy_or_default(policy: Policy | None) -> Policy:
    if policy is None:
        return Policy()
    if not isinstance(policy, Policy):
        raise wrong_type("policy", "a Policy, from Policy(...) or Policy.load(path)", policy)
    return policy
