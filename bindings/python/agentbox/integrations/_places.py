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
    overlay = None
    if given := options.get("overlay"):
        _, has_place, place = os.fsdecode(given).rpartition(":/")
        overlay = os.path.normpath(f"/{place}") if has_place else "/workspace"
    return HostPlaces(
        read=_places_of(*policy.filesystem.read, *own.read),
        write=_places_of(*policy.filesystem.write, *own.write),
        overlay=overlay,
    )


def _places_of(*paths: str) -> list[str]:
    """Each is PATH or PATH:AT."""
    return list(dict.fromkeys(path.rpartition(":")[2] for path in paths))
