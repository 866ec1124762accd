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


@dataclass(frozen=True)
class GitCommit:
    """A commit that the cell has added to a repository's history. Its text is untrusted."""

    repository: str
    """The git folder in the overlay, such as ".git"."""
    id: str
    author: str
    subject: str


@dataclass(frozen=True)
class GitRef:
    """A branch, tag or other ref that the cell has made, moved or deleted."""

    repository: str
    """The git folder in the overlay, such as ".git"."""
    name: str
    before: str
    """An object's id, or "ref: " and another ref's name. Empty if there was no such ref."""
    after: str
    """Likewise. Empty if the cell has deleted it."""
    conflict: bool
    """The host has moved the ref too, or `apply` would refuse it otherwise."""


@dataclass(frozen=True, repr=False)
class Changes:
    """How an overlay differs from the host's folder. Outlives the cell. Iterating gives its files."""

    folder: str
    files: list[Change]
    """The work: nothing from `.git`, and nothing that git ignores."""
    folders_added: list[str]
    folders_deleted: list[str]
    omitted: dict[str, str]
    """Changes that could not be returned: each name with the reason."""
    folder_modes: dict[str, int] = field(default_factory=dict)
    """The permissions of folders that were added or made more private."""
    file_times: dict[str, int] = field(default_factory=dict, compare=False)
    """When each file was last written in the cell, in nanoseconds since 1970. `apply` keeps their order."""
    ignored: list[str] = field(default_factory=list)
    """The changed files that git ignores. They are in no diff, and are applied only with `ignored=True`."""
    commits: list[GitCommit] = field(default_factory=list)
    """Each comes before its parents."""
    refs: list[GitRef] = field(default_factory=list)
    git_settings: list[Change] = field(default_factory=list)
    """Changes to git's hooks and settings. They are applied only with `git_settings=True`."""
    _outside_diff: _native.OutsideDiff | None = field(default=None, compare=False)
    staged: list[str] = field(default_factory=list)
    """The paths whose entries in git's index change."""
    not_in_diff: list[str] = field(default_factory=list)
    """The paths that are committed or staged in a version that is neither the host's nor the diff's."""

    @property
    def added(self) -> list[str]:
        return self._paths("added")

    @property
    def modified(self) -> list[str]:
        return self._paths("modified")

    @property
    def deleted(self) -> list[str]:
        return self._paths("deleted")

    def diff(self, *, binary: bool = True) -> str:
        """Returns a diff that `git apply` accepts. Its lines are untrusted.

        With `binary=False` it is only for reading: binary files are just named, and bad UTF-8 is replaced.
        """
        return _native.diff(self, bool(binary)).decode(errors="replace")

    def save_diff(self, file: StrPath) -> None:
        """Writes the diff with its exact bytes, whole or not at all."""
        _native.save_diff(self, _values.path_to_bytes("file", file))

    def save_outside_diff(self, folder: StrPath) -> None:
        """Writes what the diff lacks to a folder: ignored files, and git's objects, settings and refs."""
        _native.save_outside_diff(self, _values.path_to_bytes("folder", folder))

    def apply(
        self, *, git_settings: bool = False, leave: str | Sequence[str] = (), ignored: bool = False
    ) -> dict[str, str]:
        """Writes the changes to the host's folder, all or none. Returns each skipped name with the reason.

        Raises PolicyError if one of the host's files has changed meanwhile. Hooks and settings, which git
        would run on the host, are written only with `git_settings`. `leave` has patterns, as in
        filesystem.hide, for changes to skip. Files that git ignores are written only with `ignored`.
        """
        common, patterns = vars(self).get("_common_versions"), _values.paths_to_bytes("leave", leave)
        return _native.apply(
            self, os.fsencode(self.folder), common, bool(git_settings), patterns, bool(ignored)
        )

    def __getstate__(self) -> dict[str, object]:
        """Drops the link to the session, so applying a copy does not notify the session."""
        return {name: value for name, value in vars(self).items() if name != "_common_versions"}

    def __iter__(self) -> Iterator[Change]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __bool__(self) -> bool:
        return bool(self.files or self.refs or self.staged)

    def __repr__(self) -> str:
        lists = {
            name: getattr(self, name)
            for name in (
                "added",
                "modified",
                "deleted",
                "omitted",
                "ignored",
                "refs",
                "staged",
                "not_in_diff",
            )
        }
        return f"Changes({', '.join(f'{name}={paths!r:.200}' for name, paths in lists.items() if paths)})"

    def _paths(self, kind: str) -> list[str]:
        return [change.path for change in self.files if change.kind == kind]


def _change_list(files: list[tuple[Any, ...]]) -> list[Change]:
    return [
        Change(path, before and Change.Version(*before), after and Change.Version(*after), *state)
        for path, before, after, *state in files
    ]


def from_native(fields: tuple[Any, ...]) -> Changes:
    folder, files, *plain, commits, refs, git_settings, outside_diff, staged, not_in_diff, common = fields
    history = [GitCommit(*each) for each in commits], [GitRef(*each) for each in refs]
    rest: tuple[Any, ...] = (*plain, *history, _change_list(git_settings), outside_diff, staged, not_in_diff)
    changes = Changes(os.fsdecode(folder), _change_list(files), *rest)
    vars(changes)["_common_versions"] = common
    return changes
