"""Where a session sees the host's files."""

from __future__ import annotations

import os
from dataclasses import dataclass

import agentbox
from agentbox.session import SessionOptions


@dataclass(frozen=True)
class HostPlaces:
    read: list[str]
    write: list[str]
    overlay: str | None


def host_places(policy: agentbox.Policy, options: SessionOptions) -> HostPlaces:
    own = agentbox.Filesystem(read=options.get("read") or [], write=options.get("write") or [])
    overlay = options.get("overlay")
    return HostPlaces(
        read=_places_of(*policy.filesystem.read, *own.read),
        write=_places_of(*policy.filesystem.write, *own.write),
        overlay=(_named_place(os.fsdecode(overlay)) or "/workspace") if overlay else None,
    )


def _places_of(*paths: str) -> list[str]:
    return list(dict.fromkeys(_named_place(path) or path for path in paths))


def _named_place(path: str) -> str | None:
    """The AT of PATH:AT. Either may have a colon of its own."""
    _, has_place, place = path.rpartition(":/")
    return os.path.normpath(f"/{place}") if has_place else None
