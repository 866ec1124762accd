"""Asks a program in each sandbox what holds it, so that the report says what was on, not what was meant."""

from __future__ import annotations

import json
import os
from pathlib import Path

from contenders import Contender
from workloads import Program

KINDS = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")

PROBE = """
import ctypes, json, os, socket, time

def fails(action):
    try:
        action()
    except OSError:
        return True
    return False

def namespace(kind):
    try:
        return os.readlink(f"/proc/self/ns/{kind}")
    except OSError:
        return HOST[kind]

def start_processes():
    for _ in range(80):
        if os.fork() == 0:
            time.sleep(1)
            os._exit(0)

libc = ctypes.CDLL(None)
capabilities = (ctypes.c_uint32 * 6)()
libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), capabilities)
own = [kind for kind in HOST if namespace(kind) != HOST[kind]]
print(json.dumps({
    "New namespaces": len(own),
    "Host's files hidden": fails(lambda: open(MARKER)),
    "No host network": "net" in own or fails(lambda: socket.socket().bind(("127.0.0.1", 0))),
    "No capabilities": not any(capabilities),
    "seccomp": libc.prctl(21, 0, 0, 0, 0) == 2,
    "Process limit": fails(start_processes),
}), flush=True)
while not fails(os.wait):
    pass
"""


def protections_of(contender: Contender, marker: Path) -> dict[str, int | bool]:
    def run(source: str) -> str:
        return contender.threads.submit(contender.prepare(Program(source=source))).result()

    marker.touch()
    host = {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in KINDS}
    found: dict[str, int | bool] = json.loads(run(f"HOST, MARKER = {host!r}, {str(marker)!r}\n{PROBE}"))
    run("kept = b'x' * (60 << 20)")  # So a failure below is the limit's.
    try:
        run("kept = b'x' * (600 << 20)")
        found["Memory limit"] = False
    except Exception:
        found["Memory limit"] = True
    return found
