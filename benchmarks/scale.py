"""agentbox alone: its first call, and how it holds up under load, age and size."""

from __future__ import annotations

import asyncio
import colorsys
import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

import network
import psutil
from contenders import CORES
from meters import held_bytes, percentile, seconds_for, spaced_out
from workloads import ONE_LINE, PANDAS

import agentbox

MIB = 1 << 20
PAUSE = 0.02
SPARE_LIFETIME = 30

HOST = f"""
import sys, threading, time, agentbox
gibibytes, threads = map(int, sys.argv[1:])
ballast = b"x" * (gibibytes << 30)
for _ in range(threads):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
box = agentbox.Sandbox()
print(flush=True)
for _ in sys.stdin:
    began = time.perf_counter()
    box.run({ONE_LINE.source!r}).check()
    print(time.perf_counter() - began, flush=True)
"""


@dataclass(frozen=True)
class Finding:
    what: str
    measured: str
    target: str = ""
    is_met: bool | None = None


def helpers() -> list[psutil.Process]:
    return list(psutil.Process().children(recursive=True))


def first_calls() -> Iterator[Finding]:
    def first(call: Callable[[agentbox.Sandbox], agentbox.Result], preload: tuple[str, ...]) -> float:
        began = time.perf_counter()
        with agentbox.Sandbox(preload=preload) as box:
            call(box).check()
            return time.perf_counter() - began

    for what, call, preload in (
        ("`true`", lambda box: box.exec(["true"]), ()),
        ("one line of Python", lambda box: box.run(ONE_LINE.source), ()),
        ("pandas, preloaded", lambda box: box.run(PANDAS.source), PANDAS.preload),
    ):
        seconds = statistics.median(first(call, preload) for _ in range(7))
        yield Finding(f"A new `Sandbox` and its first call: {what}", f"{seconds * 1000:.0f} ms")


def half_load(seconds: float = 10) -> Iterator[Finding]:
    """Each call is timed from when it was due, so a stall counts against all the calls that it delays."""

    def latencies(call: Callable[[], agentbox.Result], gaps: list[float]) -> list[float]:
        def when_due(due: float) -> float:
            time.sleep(max(due - time.perf_counter(), 0))
            call().check()
            return time.perf_counter() - due

        with ThreadPoolExecutor(8 * CORES) as threads:
            return list(threads.map(when_due, accumulate(gaps, initial=time.perf_counter() + 0.2)))

    job = agentbox.Job(ONE_LINE.source)
    with agentbox.Sandbox() as box:
        rate = statistics.median(rate_of(box, job, 300) for _ in range(5)) / 2
        chance = random.Random(1)
        even = [1 / rate] * int(rate * seconds)
        for how, gaps in (("evenly", even), ("at random", [chance.expovariate(rate) for _ in even])):
            times = latencies(lambda: box.run(job.source), gaps)
            p50, p99 = (percentile(times, rank) * 1000 for rank in (50, 99))
            measured = f"{p99:.1f} / {p50:.1f} ms = {p99 / p50:.1f}"
            yield Finding(
                f"p99 / p50 at half load, {rate:.0f} calls a second {how}",
                measured,
                "at most 5",
                p99 <= 5 * p50,
            )


def rate_of(box: agentbox.Sandbox, job: agentbox.Job, calls: int) -> float:
    return calls / seconds_for(lambda: all(result.check() for result in box.map(job for _ in range(calls))))


def endurance(calls: int = 50_000) -> Iterator[Finding]:
    job = agentbox.Job(ONE_LINE.source)
    with agentbox.Sandbox() as old:
        rate_of(old, job, 1000)
        processes = [psutil.Process(), *psutil.Process().children()]
        before = sum(each.memory_info().rss for each in processes)
        rate_of(old, job, calls)
        growth = sum(each.memory_info().rss for each in processes) - before
        with agentbox.Sandbox() as new:
            ratio = statistics.median(rate_of(old, job, 200) / rate_of(new, job, 200) for _ in range(9))
    yield Finding(
        f"Rate after {calls:,} calls, against a new `Sandbox`'s", f"{ratio:.2f}", "no slower", ratio > 0.95
    )
    yield Finding(
        "Growth of the host and spawner over that `map`",
        f"{growth / MIB:.1f} MiB",
        "constant",
        growth < 4 * MIB,
    )


def large_host() -> Iterator[Finding]:
    if psutil.virtual_memory().available < 10 << 30:
        yield Finding("p50 from a host with 8 GiB and 200 threads", "not run: too little memory")
        return

    def call(host: subprocess.Popen[str], request: str = "\n") -> str:
        assert host.stdin and host.stdout
        print(request, end="", file=host.stdin, flush=True)
        return str(host.stdout.readline())

    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", HOST, *size],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for size in (("0", "0"), ("8", "200"))
        ]
        times: list[list[float]] = [[] for host in hosts if call(host, "")]
        for _ in range(200):
            for host, taken in zip(hosts, times, strict=True):
                time.sleep(PAUSE)
                taken.append(float(call(host)))
    ratio = statistics.median(times[1]) / statistics.median(times[0])
    yield Finding(
        "p50 from a host with 8 GiB and 200 threads, against a small one's",
        f"{ratio:.2f}",
        "the same",
        ratio < 1.1,
    )


def idleness() -> Iterator[Finding]:
    others = set(helpers())  # agentbox.scan keeps a Sandbox of its own.

    def cpu_nanoseconds() -> int:
        tasks = [each.pid for each in helpers()]
        tasks += [each.id for each in psutil.Process().threads() if each.id != threading.get_native_id()]
        return sum(int(Path(f"/proc/{task}/schedstat").read_text().split()[0]) for task in tasks)

    with agentbox.Sandbox() as box:
        box.run("").check()
        time.sleep(1)
        with_spares, before = len(set(helpers()) - others), cpu_nanoseconds()
        time.sleep(SPARE_LIFETIME - 5)
        used = cpu_nanoseconds() - before
        time.sleep(6)
        left = len(set(helpers()) - others)
    yield Finding(
        f"CPU time in {SPARE_LIFETIME - 5} idle seconds", f"{used / 1e6:.1f} ms", "none", used < 1e6
    )
    yield Finding(
        f"Helper processes, before and after {SPARE_LIFETIME} idle seconds",
        f"{with_spares} and {left}",
        "no cell",
        left <= 3,
    )


def waiting_cells(count: int = 200) -> Iterator[Finding]:
    before = held_bytes()
    with agentbox.Sandbox(agentbox.Policy(warm=False), spare_cells=count):
        while len(helpers()) < 2 * count:  # Each has its init and its worker.
            time.sleep(0.2)
        each = (held_bytes() - before) / count / MIB
    yield Finding(
        "Memory of a waiting native cell, the kernel's included", f"{each:.2f} MiB", "under 2 MiB", each < 2
    )


def crowd(count: int = 500) -> Iterator[Finding]:
    async def all_started(box: agentbox.Sandbox) -> int:
        started: list[str] = []
        argv = ["sh", "-c", "echo; exec sleep 50"]
        calls = [asyncio.create_task(box.aexec(argv, on_stdout=started.append)) for _ in range(count)]
        while len(started) < count and not any(call.done() for call in calls):
            await asyncio.sleep(0.05)
        return len(started) - sum(call.done() for call in calls)

    with agentbox.Sandbox() as box:
        began = time.perf_counter()
        alive = asyncio.run(all_started(box))
        seconds = time.perf_counter() - began
    yield Finding("Cells alive at once", f"{alive}, in {seconds:.1f} s", str(count), alive == count)


def transfers() -> Iterator[Finding]:
    def best_milliseconds(move: Callable[[bytes], agentbox.Result]) -> list[float]:
        def timed(data: bytes) -> float:
            return 1000 * seconds_for(lambda: move(data).check())

        rounds = [[timed(bytes(size * MIB)) for size in (25, 50, 100)] for _ in range(7)]
        return [min(times) for times in zip(*rounds, strict=True)]

    def make(data: bytes, where: str) -> agentbox.Result:
        return box.exec(["sh", "-c", f"head -c {len(data)} /dev/zero {where}"])

    ways: dict[str, Callable[[bytes], agentbox.Result]] = {
        "standard input": lambda data: box.exec(["wc", "-c"], input=data),
        "standard output": lambda data: make(data, ""),
        "a file in": lambda data: box.exec(["rm", "in"], files={"in": data}),
        "a file out": lambda data: make(data, "> out"),
    }
    with agentbox.Sandbox(agentbox.Policy(preset="large", limits={"output": "1GiB"})) as box:
        for way, move in ways.items():
            quarter, half, whole = best_milliseconds(move)
            measured = f"{quarter:.0f}, {half:.0f} and {whole:.0f} ms"
            yield Finding(f"25, 50 and 100 MiB as {way}", measured, "linear", whole < 1.25 * 2 * half)


def sessions() -> Iterator[Finding]:
    def milliseconds(work: Callable[[], object], times: int) -> float:
        return 1000 * statistics.median(seconds_for(work) for _ in range(times))

    with (
        agentbox.Sandbox() as box,
        tempfile.TemporaryDirectory() as empty,
        tempfile.TemporaryDirectory() as large,
    ):
        with box.session() as session:
            session.run("x = 6").check()
            step = milliseconds(lambda: session.run("x * 7").check(), 2000)
            yield Finding(
                "A session's trivial step, back to back", f"{step:.2f} ms", "under 0.5 ms", step < 0.5
            )
            spaced = 1000 * statistics.median(spaced_out(lambda: session.run("x * 7").check(), 100, PAUSE))
            yield Finding("The same, spaced out", f"{spaced:.2f} ms")
            yield Finding(
                "A session's `true`, back to back",
                f"{milliseconds(lambda: session.exec(['true']).check(), 300):.2f} ms",
            )
        for number in range(1 << 14):
            (folder := Path(large, str(number % 128))).mkdir(exist_ok=True)
            (folder / str(number)).write_bytes(bytes(1 << 16))
        turns = [
            [seconds_for(partial(open_and_close, box, each)) for each in (large, empty)] for _ in range(30)
        ]
        full, bare = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
        measured = f"{full:.1f} / {bare:.1f} ms = {full / bare:.2f}"
        yield Finding(
            "A session on an overlay of 1 GiB / of nothing", measured, "the same", full < 1.25 * bare
        )


def proxy() -> Iterator[Finding]:
    return (Finding(*row) for row in network.rows())


def scanning() -> Iterator[Finding]:
    """On a module of the standard library, cut to the size of what an agent writes at once."""
    source = Path(colorsys.__file__).read_text()
    source = source[: source.index("def hls_to_rgb")]
    lines = len(source.splitlines())
    if agentbox.scan(source):
        raise RuntimeError("the program has findings")
    alone = 1000 * statistics.median(spaced_out(lambda: agentbox.scan(source), 200, PAUSE))
    yield Finding(f"A scan of {lines} lines of Python", f"{alone:.1f} ms", "under 5 ms", alone < 5)


def open_and_close(box: agentbox.Sandbox, folder: str) -> None:
    box.session(overlay=folder).close()


CHECKS = (
    first_calls,
    sessions,
    proxy,
    scanning,
    half_load,
    endurance,
    large_host,
    idleness,
    waiting_cells,
    crowd,
    transfers,
)
