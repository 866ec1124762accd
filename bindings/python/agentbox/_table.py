"""What the classes of a policy's tables share. The C++ library reads and checks every value."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from agentbox import _native
from agentbox._values import wrong_type

if TYPE_CHECKING:
    from typing_extensions import Self


def plain(place: str, value: object) -> object:
    """The value as JSON can hold it. `place` names it in an error."""
    if isinstance(value, Table):
        value = value._chosen_values()
    elif isinstance(value, Entry):
        value = {key: item for key, item in vars(value).items() if item is not None or not value._omits_none}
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


def complete(keys: Mapping[str, object]) -> dict[str, Any]:
    """Returns the whole policy for these keys, with defaults filled in and in plain units."""
    document: dict[str, Any] = json.loads(_native.complete_policy(json.dumps(plain("", keys))))
    return document


class Entry:
    """A network rule, or one entry of a table such as [secrets]."""

    _omits_none: ClassVar[bool] = False
    """Whether None leaves a key out. Otherwise it lifts a limit."""


class Table:
    """A table of keys that checks each value as it is set, and remembers which ones were chosen."""

    __slots__ = ("__dict__", "_chosen")
    _chosen: set[str]
    _name: ClassVar[str]

    @classmethod
    def _completed(cls, keys: Mapping[str, object]) -> dict[str, Any]:
        table: dict[str, Any] = complete({cls._name: keys})[cls._name]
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

    if not TYPE_CHECKING:  # A type checker that saw __setattr__ would accept any key.

        def __setattr__(self, key: str, value: object) -> None:
            self._set(key, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[object, ...]:
        return self._restore, (dict(vars(self)), self._chosen)

    def __repr__(self) -> str:
        """The constructor call for this table, without the keys that have their default."""
        defaults = self._completed({})
        changed = (f"{key}={value!r}" for key, value in vars(self).items() if value != defaults[key])
        return f"{type(self).__name__}({', '.join(changed)})"
