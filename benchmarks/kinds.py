"""Each kind of call beside the plain one, and the other ratios that have a target."""

from __future__ import annotations

import contextlib
import itertools
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import network
from contenders import CORES, AgentboxCommand, Bubblewrap
from meters import seconds_for
from workloads import TRUE, Program

import agentbox
from agentbox import Policy, Sandbox

# Long enough for the last call's cell to be replaced, so that one kind's upkeep is not timed as the next's.
PAUSE = 0.06

Timer = Callable[[], float]

PRINTS = "for i in range(140000): print(i % 10, i % 7, i % 3)"
FILES = """
import os
for i in range(5000):
    with open(f"f{i}", "w") as file: file.write("x")
for i in range(5000): os.remove(f"f{i}")
"""
FILL = """
import os
for i in range(20000):
    os.makedirs(str(i % 200), exist_ok=True)
    with open(f"{i % 200}/{i}", "w") as file: file.write("x")
"""
MAPPER = """
import json, sys, time, agentbox
programs = json.loads(input())
with agentbox.Sandbox() as box:
    for _ in sys.stdin:
        for result in box.map(programs[:30]): result.check()  # This uses up the cells that were built ahead.
        began = time.perf_counter()
        for result in box.map(programs): result.check()
        print(time.perf_counter() - began, flush=True)
"""


@dataclass(frozen=True)
class Row:
    what: str
    seconds: float
    base: float
    most: float | None
    kind: str = ""
    """Set for one line of Python."""

    def cells(self) -> list[object]:
        ratio = self.seconds / self.base
        figures = (f"{each:.2f}" for each in (self.seconds * 1000, self.base * 1000, ratio))
        return [self.what, *figures, self.most, None if self.most is None else ratio <= self.most]


def medians(timers: Sequence[Timer], turns: int, pause: float = PAUSE) -> list[float]:
    """The timers take turns, so that they share the machine's drift."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(turns):
        for timer, taken in zip(timers, times, strict=True):
            time.sleep(pause)
            taken.append(timer())
    return list(map(statistics.median, times))


def one_line(runner: Sandbox | agentbox.Session, **options: Any) -> Timer:
    """The line is new each time."""
    numbers = itertools.count()
    return lambda: seconds_for(lambda: runner.run(f"print(6 * {next(numbers)})", **options).check())


def calls(folder: Path, image: Path | None, rounds: int) -> Iterator[Row]:
    (small := folder / "small").mkdir()
    for number in range(10):
        (small / f"{number}.txt").write_text("x")
    large = Path(json.__file__).parents[1]  # The standard library.
    with contextlib.ExitStack() as stack:

        def box(audit_log: Path | None = None, **keys: Any) -> Sandbox:
            made = stack.enter_context(Sandbox(Policy(**keys), audit_log=audit_log))
            made.register_tool(agentbox.Manifest("t"))
            return made

        scan = {"mode": "block"}
        store = {"store": folder / "agents.db", "promote_after": 1}
        everything = box(folder / "all.log", scan=scan, provisional=store)
        files = sum(path.is_file() for path in large.rglob("*"))
        kinds: list[tuple[str, Timer, float | None]] = [
            ("with `read`", one_line(box(), read=[small]), 2.5),
            ("with an overlay", one_line(box(), overlay=small), 2.5),
            ("for a tenant", one_line(box(tenants={"*": {}}), tenant="t"), 2.5),
            ("with a network", one_line(box(network={"allow": "example.test"})), 2.5),
            ("with an audit log, scan, tool and agent", one_line(everything, tool="t", agent="a"), 3),
            ("with only the audit log", one_line(box(folder / "log")), None),
            ("with only the scan", one_line(box(scan=scan)), None),
            ("with only the tool", one_line(box(), tool="t"), None),
            ("with only the agent", one_line(box(provisional=store), agent="a"), None),
            (f"with `read` of {files:,} files", one_line(box(), read=[f"{large}:/in"]), None),
            (f"with an overlay of {files:,} files", one_line(box(), overlay=large), None),
        ]
        if image:
            agentbox.import_image(image, "benchmark")
            kinds.insert(4, ("in an image", one_line(box(filesystem={"image": "benchmark"})), 2.5))
        plain, *others = medians([one_line(box()), *(timer for _, timer, _ in kinds)], 12 * rounds)
    for (what, _, most), seconds in zip(kinds, others, strict=True):
        yield Row(f"One line of Python {what} / plain", seconds, plain, most, what)


def tenants(rounds: int) -> Iterator[Row]:
    def in_turn(count: int) -> float:
        with Sandbox(Policy(tenants={"*": {}})) as box:
            timers = [one_line(box, tenant=f"t{number}") for number in range(count)]
            for timer in timers[:32]:
                timer()
            turns = itertools.islice(itertools.cycle(timers), max(count, 50 * rounds))
            return statistics.mean(timer() for timer in turns)

    base = in_turn(16)
    for count in 17, 1000:
        yield Row(
            f"A call among {count:,} tenants in turn / among 16, back to back", in_turn(count), base, None
        )


def steps(rounds: int) -> Iterator[Row]:
    with Sandbox() as box, box.session() as full, box.session() as empty:
        full.run(FILL).check()
        time.sleep(3)  # A file that has just been written is looked at again.
        seconds, base = medians([one_line(full), one_line(empty)], 100 * rounds, 0)
    yield Row("A step with 20,000 files in the workspace / with none", seconds, base, 3)


def printing(rounds: int) -> Iterator[Row]:
    def buffered() -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-E", "-c", PRINTS], capture_output=True, check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    with Sandbox() as box:
        seconds, base = medians([lambda: box.run(PRINTS).check().usage.cpu_seconds, buffered], 2 * rounds)
    yield Row("CPU time of 140,000 `print` calls / in a buffered subprocess", seconds, base, 3)


def observing(rounds: int) -> Iterator[Row]:
    def timer(box: Sandbox) -> Timer:
        return lambda: seconds_for(lambda: box.run(FILES).check())

    with Sandbox() as usual, Sandbox(Policy(observe={"enabled": False})) as unobserved:
        seconds, base = medians([timer(usual), timer(unobserved)], 3 * rounds)
    yield Row("Making and deleting 5,000 files / unobserved", seconds, base, 1.5)


def command(folder: Path, rounds: int) -> Iterator[Row]:
    with (
        contextlib.closing(AgentboxCommand(folder / "command")) as ours,
        contextlib.closing(Bubblewrap(folder / "bubblewrap")) as theirs,
    ):
        seconds, base = medians(
            [partial(seconds_for, each.prepare(TRUE)) for each in (ours, theirs)], 15 * rounds
        )
    yield Row("The command's whole run of `true` / bubblewrap's", seconds, base, 2)


def against_release(python: Path, humaneval: list[Program], rounds: int) -> Iterator[Row]:
    def timer(host: subprocess.Popen[str]) -> float:
        assert host.stdin and host.stdout
        print(file=host.stdin, flush=True)
        return float(host.stdout.readline())

    with contextlib.ExitStack() as stack:
        timers: list[Timer] = []
        for each in Path(sys.executable), python:
            host = stack.enter_context(
                subprocess.Popen(
                    [each, "-c", MAPPER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            )
            print(json.dumps([program.source for program in humaneval * CORES]), file=host.stdin)
            timers.append(partial(timer, host))
        seconds, base = medians(timers, 2 * rounds, 0.5)
    yield Row("HumanEval through `map` / the release's", seconds, base, 0.85)


def uploads() -> Iterator[Row]:
    times = network.times()
    for what, key in ("random bytes", "noise"), ("source code", "text"):
        yield Row(f"An upload of {what} through the proxy / a direct one", *times[key], 4)


def measure(humaneval: list[Program], release: Path | None, image: Path | None, rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from calls(Path(name), image, rounds)
        yield from command(Path(name), rounds)
    for part in tenants, steps, printing, observing:
        yield from part(rounds)
    if release and humaneval:
        yield from against_release(release, humaneval, rounds)
    yield from uploads()
