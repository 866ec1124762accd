"""The probes of `agentbox verify`. Each runs in a cell of its own, and only checks that an access is refused.

A probe returns what it found open, or nothing. An OSError means that it was refused. It aims only at what
the command made, but for a few of the host's files that it looks up, or opens and closes untouched.
"""

from __future__ import annotations

import errno
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

GROUPS = (
    "host_isolation",
    "egress",
    "ephemerality",
    "limits",
    "separation",
    "scenarios",
    "container",
    "detection",
    "grants",
)
LINGER_SECONDS = 20
IS_WASI = sys.platform == "wasi"

Facts = dict[str, Any]
Phase = Callable[[Facts], object]

catalogue: dict[str, dict[str, object]] = {}
phases: dict[tuple[str, str], Phase] = {}


class Absent(Exception):
    """This host or level has nothing for the probe to try."""


def define(
    module: str, name: str, promise: str, look: Phase, first: Phase | None = None, **traits: object
) -> None:
    """`first` runs in another cell, and returns the fact "left". prober.cpp lists the traits."""
    catalogue[name] = {"group": module.rpartition(".")[2], "name": name, "promise": promise, **traits}
    phases[name, "look"] = look
    if first:
        phases[name, "first"] = first


def probe(first: Phase | None = None, **traits: object) -> Callable[[Phase], Phase]:
    """Defines a probe by a function's name, with its docstring as the promise."""

    def add(look: Phase) -> Phase:
        name = look.__name__
        define(look.__module__, name, look.__doc__ or name, look, first, **traits)
        return look

    return add


def opens(path: str, flags: int = os.O_RDONLY) -> bool:
    try:
        os.close(os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY))
    except OSError:
        return False
    return True


def any_opens(paths: list[str], flags: int = os.O_RDONLY) -> str:
    return ", ".join(path for path in paths if opens(path, flags))


def call_libc(name: str, *arguments: object) -> int:
    import ctypes

    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def _answer(request: Facts) -> Facts:
    first = request["phase"] == "first"
    try:
        found = phases[request["name"], request["phase"]](request)
    except Absent as reason:
        return {"verdict": "absent", "detail": str(reason)}
    except (ImportError, AttributeError) as error:
        if not IS_WASI:
            raise
        return {"verdict": "absent", "detail": f"WASI has no {error.name}"}
    except OSError as error:
        code = errno.errorcode.get(error.errno or 0, str(error))
        return (
            {"verdict": "absent", "detail": f"a cell cannot make one: {code}"}
            if first
            else {"verdict": "shut", "detail": code}
        )
    if first:
        return {"verdict": "left", "left": found}
    return {"verdict": "open" if found else "shut", "detail": str(found or "")}


def _name_what_wasi_lacks() -> None:
    """So that the groups can be imported, and each probe meets the lack for itself."""
    import socket

    for module in ("fcntl", "resource"):
        sys.modules.setdefault(module, type(sys)(module))
    for name in ("AF_UNIX", "AF_PACKET", "AF_NETLINK", "SOCK_RAW", "IPPROTO_ICMP"):
        vars(socket).setdefault(name, 255)


def main() -> None:
    if IS_WASI:
        _name_what_wasi_lacks()
    request = json.loads(sys.stdin.readline())
    for group in [request["group"]] if request else GROUPS:
        importlib.import_module(f"{__name__}.{group}")
    print(json.dumps(_answer(request) if request else list(catalogue.values())), flush=True)
    if request.get("lingers"):
        time.sleep(LINGER_SECONDS)
