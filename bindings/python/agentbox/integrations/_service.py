"""What a task asks of one cell, whether through a compose file, a Dockerfile or an image's name."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: Path
    arguments: dict[str, str] = field(default_factory=dict)
    target: str | None = None
    use_cache: bool = True


@dataclass(frozen=True)
class Healthcheck:
    """What is empty comes from the image's own check. Times are in seconds."""

    test: list[str] = field(default_factory=list)
    interval: float | None = None
    timeout: float | None = None
    start_period: float | None = None
    retries: int = 0


@dataclass(frozen=True)
class Volume:
    target: str
    name: str = ""
    """The same for services that share it."""
    source: Path | None = None
    """In the task's folder. Without one, the volume starts as the image has it."""
    is_read_only: bool = False


@dataclass
class Service:
    """What is None comes from the image or the policy."""

    image: str | None = None
    build: Build | None = None
    entrypoint: list[str] | None = None
    command: list[str] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    working_dir: str | None = None
    keeps_input_open: bool = False
    restarts: str = "no"
    """Or "always", or "on-failure"."""
    depends_on: dict[str, str] = field(default_factory=dict)
    """The condition to wait for, by service."""
    healthcheck: Healthcheck = field(default_factory=Healthcheck)
    volumes: list[Volume] = field(default_factory=list)
    cpus: float | None = None
    memory: int | None = None
    disk: int | None = None
    processes: int | None = None
    names: list[str] = field(default_factory=list)
    """On the private network. With none, it is not on that network."""
    extra_hosts: dict[str, str] = field(default_factory=dict)
    """Addresses for /etc/hosts, by name."""
    has_egress: bool = True
    is_default: bool = False
    read: list[str] = field(default_factory=list)
    write: list[str] = field(default_factory=list)
    """Host folders. Only an operator gives these two."""
