"""Keeps the diff of `agentbox mcp --overlay` in a file, since a client may kill its server at any time."""

from __future__ import annotations

import asyncio
import copy
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import agentbox


def _new_kept_folder(overlay: str) -> Path:
    """It is where `agentbox run` keeps work too, and so that command mentions it."""
    state = os.environ.get("XDG_STATE_HOME", "")
    parent = (Path(state) if state.startswith("/") else Path.home() / ".local/state") / "agentbox/kept"
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("agentbox-%Y%m%d-%H%M%S-"), dir=parent))
    (folder / "folder").write_bytes(os.fsencode(overlay))
    return folder


class SavedDiff:
    def __init__(self, file: str) -> None:
        """With no `file`, one is chosen at the first change."""
        self.file = file
        self._kept: Path | None = None
        self._refs: Sequence[object] = []
        self._is_outdated = False
        self._saving: asyncio.Task[None] | None = None

    def save(self, changes: agentbox.Changes) -> None:
        if not self.file and changes.files:
            self._kept = self._kept or _new_kept_folder(changes.folder)
            self.file = str(self._kept / "changes.diff")
            print(f"agentbox: the changes are kept in {self.file}", file=sys.stderr)
        if self.file:
            changes.save_diff(self.file)

    def keep_commits(self, changes: agentbox.Changes) -> None:
        """A diff cannot hold them, nor what is only on another branch or in a stash."""
        if changes.refs == self._refs:
            return
        if not self._refs:
            self._kept = self._kept or _new_kept_folder(changes.folder)
            print(f"agentbox: the commits are kept in {self._kept}", file=sys.stderr)
        without_ignored = copy.copy(changes)
        vars(without_ignored)["ignored"] = []
        without_ignored.save_outside_diff(str(self._kept))
        self._refs = changes.refs

    def save_from(self, session: agentbox.Session) -> None:
        try:
            self.save(changes := session.changes())
            self.keep_commits(changes)
        except (agentbox.Error, OSError) as error:
            print(f"agentbox: the changes could not be saved: {error}", file=sys.stderr)

    def save_soon(self, session: agentbox.Session) -> None:
        """Saves in the background, so that the model does not wait."""

        async def catch_up() -> None:
            while self._is_outdated:
                self._is_outdated = False
                await asyncio.to_thread(self.save_from, self._session)

        self._session, self._is_outdated = session, True
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(catch_up())
