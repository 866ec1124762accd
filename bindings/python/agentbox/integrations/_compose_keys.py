"""Typed access to one mapping of a compose file, which notices the keys that nobody asked for."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import NoReturn

from agentbox import PolicyError

_NUMBER = r"\d{1,15}(?:\.\d*)?|\.\d+"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TIME = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Keys:
    def __init__(self, place: str, value: object) -> None:
        self.place = place
        if value is not None and not isinstance(value, dict):
            raise PolicyError(f"{place or 'the top level'}: expected keys with values")
        self._values: dict[str, object] = value or {}
        self._unread = set(self._values)
        self._children: list[Keys] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def refuse(self, key: str, why: str) -> NoReturn:
        raise PolicyError(f"{self._place_of(key)}: {why}")

    def ignore(self, *keys: str) -> None:
        self._unread -= set(keys)

    def refuse_the_rest(self) -> None:
        if unread := self._all_unread():
            raise PolicyError(f"{', '.join(unread)}: not supported by agentbox")

    def _all_unread(self) -> list[str]:
        own = [self._place_of(key) for key in sorted(self._unread) if not key.startswith("x-")]
        return own + [place for child in self._children for place in child._all_unread()]

    def _place_of(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key

    def get(self, key: str) -> object:
        self.ignore(key)
        return self._values.get(key)

    def child(self, key: str, value: object) -> Keys:
        self._children.append(Keys(self._place_of(key), value))
        return self._children[-1]

    def table(self, key: str) -> Keys:
        return self.child(key, self.get(key))

    def text(self, key: str) -> str | None:
        value = self.get(key)
        if value is None or isinstance(value, str):
            return value
        self.refuse(key, "expected a single value")

    def items(self, key: str) -> list[object]:
        value = self.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def texts(self, key: str) -> list[str]:
        texts = [item for item in self.items(key) if isinstance(item, str)]
        return texts if texts == self.items(key) else self.refuse(key, "expected a list of single values")

    def words(self, key: str) -> list[str] | None:
        """A command, given as a list or as one line."""
        value = self.get(key)
        if not isinstance(value, str):
            return None if value is None else self.texts(key)
        try:
            return shlex.split(value)
        except ValueError as error:
            self.refuse(key, str(error).lower())

    def flag(self, key: str, default: bool = False) -> bool:
        if (text := self.text(key)) is None:
            return default
        return _FLAGS[text.lower()] if text.lower() in _FLAGS else self.refuse(key, "expected true or false")

    def number(self, key: str) -> float | None:
        if not (text := self.text(key)):
            return None
        return float(text) if re.fullmatch(_NUMBER, text) else self.refuse(key, "expected a number")

    def size(self, key: str) -> int | None:
        if not (text := self.text(key)):
            return None
        if not (match := re.fullmatch(rf"({_NUMBER}) ?([kmgt]?)i?b?", text.lower())):
            self.refuse(key, "expected a size, such as 512m")
        return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))

    def seconds(self, key: str) -> float | None:
        if not (text := self.text(key)) or text == "0":
            return None
        if _TIME.sub("", text):
            self.refuse(key, "expected a time, such as 1m30s")
        return sum(float(number) * _SECONDS[unit] for number, unit in _TIME.findall(text))
