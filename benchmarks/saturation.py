"""The CPU time that each call takes in the parts that do one thing at a time, which two cores would hide."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil
from workloads import ONE_LINE

import agentbox

CORES_OF_LARGE_HOST = 64
POOLS_OF_LARGE_HOST = CORES_OF_LARGE_HOST // 4  # As in src/host/local/pool_group.cpp.
AT_ONCE = 64


def cpu_seconds(thread: int) -> float:
    return int(Path(f"/proc/{thread}/schedstat").read_text().split()[0]) / 1e9


def measure(calls: int = 3000) -> Iterator[tuple[str, str, str, str]]:
    def run(count: int) -> None:
        for result in box.map((ONE_LINE.source for _ in range(count)), parallel=AT_ONCE):
            result.check()

    threads, helpers = set(os.listdir("/proc/self/task")), set(psutil.Process().children())
    with agentbox.Sandbox() as box:
        run(200)
        [scheduler] = map(int, set(os.listdir("/proc/self/task")) - threads)
        spawners = set(psutil.Process().children()) - helpers
        templates = [
            each for spawner in spawners for each in spawner.children() if "main.py" in each.cmdline()
        ]
        parts = [
            ("The caller's thread, in Python's `map`", [threading.get_native_id()], 1),
            ("The library's thread", [scheduler], 1),
            ("A spawner", [each.pid for each in spawners], POOLS_OF_LARGE_HOST),
            ("A Python template", [each.pid for each in templates], POOLS_OF_LARGE_HOST),
        ]
        before = [sum(map(cpu_seconds, tasks)) for _, tasks, _ in parts]
        run(calls)
        for (what, tasks, copies), start in zip(parts, before, strict=True):
            each = (sum(map(cpu_seconds, tasks)) - start) / calls
            yield what, f"{each * 1e6:.0f}", f"{1 / each:,.0f}", f"{copies / each:,.0f}"
