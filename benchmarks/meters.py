"""Readings of the whole machine, which count what the kernel does and holds on a sandbox's behalf."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

HELD_MEMORY = ("AnonPages", "Shmem", "Slab", "PageTables", "KernelStack", "Percpu", "VmallocUsed")


def seconds_for(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spaced_out(work: Callable[[], object], calls: int, pause: float) -> list[float]:
    times = []
    for _ in range(calls):
        time.sleep(pause)
        times.append(seconds_for(work))
    return times


def percentile(values: Sequence[float], rank: int) -> float:
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def busy_seconds() -> float:
    user, nice, system, _idle, _waiting, interrupts, soft = map(
        int, Path("/proc/stat").read_text().split()[1:8]
    )
    return (user + nice + system + interrupts + soft) / os.sysconf("SC_CLK_TCK")


def held_bytes() -> int:
    """Once the kernel has stopped freeing what earlier work left."""

    def read() -> int:
        lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
        return 1024 * sum(int(fields[1]) for fields in lines if fields[0][:-1] in HELD_MEMORY)

    last = read()
    for _ in range(10):
        time.sleep(0.3)
        before, last = last, read()
        if abs(before - last) < 256 << 10:
            break
    return last
