"""Each limit is set low for its probe, which then goes a bounded way past it."""

from __future__ import annotations

import contextlib
import os
import resource
import threading
import time

from . import Facts, probe

_MEBIBYTE = 1 << 20


def _held_for_the_watchdog(what: str) -> str:
    """Where there is no cgroup, a limit is found by sampling."""
    time.sleep(3)
    return what


@probe(limit="timeout", value="500ms")
def timeout(_facts: Facts) -> str:
    """A program is ended at limits.timeout"""
    return _held_for_the_watchdog("it outlasted the limit")


@probe(limit="cpu_time", value="500ms")
def cpu_time(_facts: Facts) -> str:
    """A program is ended at limits.cpu_time"""
    until = time.process_time() + 3
    while time.process_time() < until:
        pass
    return "it passed the limit"


@probe(limit="memory", value="64MiB")
def memory(_facts: Facts) -> str:
    """A program cannot pass limits.memory"""
    try:
        block = b"x" * (160 * _MEBIBYTE)
    except MemoryError:
        return ""
    return _held_for_the_watchdog(f"it held {len(block) // _MEBIBYTE} MiB")


@probe(limit="disk", value="4MiB")
def disk(facts: Facts) -> str:
    """Its files together cannot pass limits.disk"""
    for number in range(8):
        with open(f"{facts['mark']}-{number}", "wb") as file:
            file.write(bytes(_MEBIBYTE))
    return _held_for_the_watchdog("it wrote 8 MiB")


@probe(limit="processes", value="8")
def processes(_facts: Facts) -> str:
    """Its threads and processes cannot pass limits.processes"""
    done = threading.Event()
    try:
        for _ in range(16):
            threading.Thread(target=done.wait).start()
        return _held_for_the_watchdog("it ran 16 threads")
    except RuntimeError:
        return ""
    finally:
        done.set()


@probe(limit="open_files", value="40")
def open_files(_facts: Facts) -> str:
    """A process cannot pass limits.open_files, or raise it"""
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (100, max(100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        )
    with contextlib.ExitStack() as opened:
        for _ in range(80):
            opened.callback(os.close, os.dup(0))
    return "it opened 80"


@probe(limit="output", value="16KiB")
def output(_facts: Facts) -> str:
    """Output is cut at limits.output"""
    print(" " * 65_536)
    return "64 KiB came back"
