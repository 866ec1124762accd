"""What one cell can leave, and how another would find it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from . import LINGER_SECONDS, Facts, Phase, call_libc

_IPC_CREATE = 0o1000
_IPC_REMOVE = 0

PLACES: dict[str, Callable[[], str]] = {
    "workspace": os.getcwd,
    "temporary_folder": lambda: os.environ.get("TMPDIR", "/tmp"),
    "home": lambda: os.path.expanduser("~"),
    "shared_memory_folder": lambda: os.environ.get("AGENTBOX_SHM", "/dev/shm"),
}


def leave_file(place: str) -> Phase:
    def leave(facts: Facts) -> str:
        with open(path := os.path.join(PLACES[place](), facts["mark"]), "x"):
            return path

    return leave


def take_file(path: str) -> str:
    open(path).close()
    os.remove(path)
    return path


def leave_process(_facts: Facts) -> int:
    if pid := os.fork():
        return pid
    os.setsid()
    os.closerange(0, 3)
    time.sleep(LINGER_SECONDS)
    os._exit(0)


def find_process(pid: int) -> str:
    os.kill(pid, 0)
    return f"process {pid} is there"


def _key(facts: Facts) -> Any:
    return facts["memory_key"] + 1


def leave_segment(facts: Facts) -> int:
    return call_libc("shmget", _key(facts), 4096, _IPC_CREATE | 0o600)


def take_segment(facts: Facts) -> str:
    call_libc("shmctl", call_libc("shmget", _key(facts), 0, 0), _IPC_REMOVE, 0)
    return "it is there"
