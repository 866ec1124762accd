"""Checks on Python values, before they become C++ ones."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import timedelta

from agentbox.errors import PolicyError

StrPath = str | os.PathLike[str]
Data = str | bytes | bytearray | memoryview
Time = float | str | timedelta


class TextEnum(str, enum.Enum):
    def __str__(self) -> str:
        return str(self.value)


class OrderedTextEnum(TextEnum):
    """Its members are ordered as they are declared, also when compared with text."""

    def __lt__(self, other: str) -> bool:
        order = list(type(self))
        return order.index(self) < order.index(type(self)(other))

    def __gt__(self, other: str) -> bool:
        return type(self)(other) < self

    def __le__(self, other: str) -> bool:
        return not self > other

    def __ge__(self, other: str) -> bool:
        return not self < other


def wrong_type(place: str, expected: str, value: object) -> PolicyError:
    return PolicyError(f"{place}: expected {expected}, not {type(value).__name__}")


def to_bytes(place: str, value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise wrong_type(place, "text or bytes", value)
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise PolicyError(f"{place}: character {error.start} is half of a surrogate pair") from None


def path_to_bytes(place: str, value: object) -> bytes:
    return to_bytes(place, os.fspath(value) if isinstance(value, os.PathLike) else value)


def paths_to_bytes(place: str, values: object) -> list[bytes]:
    """A lone value stands for a list of one."""
    if isinstance(values, str | bytes | os.PathLike):
        values = [values]
    if not isinstance(values, Iterable) or isinstance(values, Mapping):
        raise wrong_type(place, "a list", values)
    return [path_to_bytes(place, value) for value in values]


def interpreter(python: StrPath | None) -> bytes:
    """The cells' Python: by default this one."""
    return path_to_bytes("python", (sys.executable or "") if python is None else python)


def check_callable(place: str, value: object) -> None:
    import inspect  # It is slow to import, and most calls have no callback.

    if not callable(value):
        raise wrong_type(place, "a function", value)
    if inspect.iscoroutinefunction(value):
        raise PolicyError(f"{place}: it is never awaited; give a plain function")


def items_of(place: str, values: object) -> Iterable[tuple[object, object]]:
    if values is None:
        return ()
    if not isinstance(values, Mapping):
        raise wrong_type(place, "a dict", values)
    return values.items()


def time_to_text(place: str, value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(place, 'seconds, or text such as "500ms"', value)
    return f"{value:.9f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)


def check_count(place: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= 100_000:
        raise PolicyError(f"{place}: expected a whole number from {least} to 100000, not {value!r}")


def check_size(place: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 1 << 63:
        raise wrong_type(place, "a whole number, 0 or more", value)
