"""How an overlay differs from the host's folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from agentbox import _native, _values
from agentbox._values import StrPath


@dataclass(frozen=True)
class Change:
    @dataclass(frozen=True)
    class Version:
        data: bytes | None
        """The content, or a link's target. None for a large host file."""
        mode: int
        is_link: bool

    path: str
    before: Version | None = field(repr=False)
    after: Version | None = field(repr=False)
    conflict: bool
    """The host has changed, moved or deleted the file since the cell was made."""
    _stamp: str = field(repr=False)

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        if self.after is None:
            return "deleted"
        return "modified" if self.before else "added"


@dataclass(frozen=True, repr=False)
class Changes:
    """How an overlay differs from the host's folder. Outlives the cell. Iterating gives its files."""

    folder: str
    files: list[Change]
    folders_added: list[str]
    folders_deleted: list[str]
    omitted: dict[str, str]
    """Changes that could not be returned: each name with the reason."""
    folder_modes: dict[str, int] = field(default_factory=dict)
    """The permissions of folders that were added or made more private."""
    file_times: dict[str, int] = field(default_factory=dict, compare=False)
    """When each file was last written in the cell, in nanoseconds since 1970. `apply` keeps their order."""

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
        """Returns a diff in git's format, with bad UTF-8 replaced. Its lines are untrusted."""
        return _native.diff(self).decode(errors="replace")

    def save_diff(self, file: StrPath) -> None:
        """Writes the diff with its exact bytes, whole or not at all."""
        _native.save_diff(self, _values.path_to_bytes("file", file))

    def apply(self, *, git_settings: bool = False, leave: str | Sequence[str] = ()) -> dict[str, str]:
        """Writes the changes to the host's folder, all or none. Returns each skipped name with the reason.

        Raises PolicyError if one of the host's files has changed meanwhile. Hooks and settings, which git
        would run on the host, are written only with `git_settings`. `leave` has patterns, as in
        filesystem.hide, for changes to skip.
        """
        common, patterns = vars(self).get("_common_versions"), _values.paths_to_bytes("leave", leave)
        return _native.apply(self, os.fsencode(self.folder), common, bool(git_settings), patterns)

    def __getstate__(self) -> dict[str, object]:
        """Drops the link to the session, so applying a copy does not notify the session."""
        return {name: value for name, value in vars(self).items() if name != "_common_versions"}

    def __iter__(self) -> Iterator[Change]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __repr__(self) -> str:
        lists = {name: getattr(self, name) for name in ("added", "modified", "deleted", "omitted")}
        return f"Changes({', '.join(f'{name}={paths!r:.200}' for name, paths in lists.items() if paths)})"

    def _paths(self, kind: str) -> list[str]:
        return [change.path for change in self.files if change.kind == kind]


def from_native(fields: tuple[Any, ...]) -> Changes:
    folder, files, *rest, common_versions = fields
    changed = [
        Change(path, before and Change.Version(*before), after and Change.Version(*after), *state)
        for path, before, after, *state in files
    ]
    changes = Changes(os.fsdecode(folder), changed, *rest)
    vars(changes)["_common_versions"] = common_versions
    return changes
