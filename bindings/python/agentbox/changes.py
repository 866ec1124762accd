"""How an overlay differs from the host's folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Literal

from agentbox import _native, _values


@dataclass(frozen=True)
class Change:
    @dataclass(frozen=True)
    class Version:
        data: bytes | None
        """A link's target. A large file of the host's is not read."""
        mode: int
        is_link: bool

    path: str
    before: Version | None = field(repr=False)
    after: Version | None = field(repr=False)
    conflict: bool
    """The host's file has changed since the cell was made."""
    _stamp: str = field(repr=False)

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        if self.after is None:
            return "deleted"
        return "modified" if self.before else "added"


@dataclass(frozen=True, repr=False)
class Changes:
    """A plain value, which outlives the cell. Iterating gives its files."""

    folder: str
    files: list[Change]
    folders_added: list[str]
    folders_deleted: list[str]
    omitted: dict[str, str]
    """Each name with the reason."""

    @property
    def added(self) -> list[str]:
        return self._paths("added")

    @property
    def modified(self) -> list[str]:
        return self._paths("modified")

    @property
    def deleted(self) -> list[str]:
        return self._paths("deleted")

    def diff(self) -> str:
        """In git's format, with bad UTF-8 replaced. The code wrote its lines."""
        return _native.diff(self._fields()).decode(errors="replace")

    def apply(self, *, git_settings: bool = False, leave: str | Sequence[str] = ()) -> dict[str, str]:
        """Writes them to the host's folder, and returns the names that it left alone, each with the reason.

        If one of the files has changed meanwhile, it raises PolicyError before it writes any. Hooks and
        settings, which git would run on the host, are written only with `git_settings`. `leave` has
        patterns, as in filesystem.hide, for changes that are not wanted.
        """
        folders = self.folders_added, self.folders_deleted
        return _native.apply(
            os.fsencode(self.folder),
            self._fields(),
            *folders,
            self.omitted,
            bool(git_settings),
            _values.paths_to_bytes("leave", leave),
        )

    def __iter__(self) -> Iterator[Change]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __repr__(self) -> str:
        lists = {name: getattr(self, name) for name in ("added", "modified", "deleted", "omitted")}
        return f"Changes({', '.join(f'{name}={paths!r:.200}' for name, paths in lists.items() if paths)})"

    def _paths(self, kind: str) -> list[str]:
        return [change.path for change in self.files if change.kind == kind]

    def _fields(self) -> list[tuple[Any, ...]]:
        return [astuple(change) for change in self.files]


def from_native(fields: tuple[Any, ...]) -> Changes:
    folder, files, *rest = fields
    changed = [
        Change(path, before and Change.Version(*before), after and Change.Version(*after), *state)
        for path, before, after, *state in files
    ]
    return Changes(os.fsdecode(folder), changed, *rest)
