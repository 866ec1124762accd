"""One line of Python from a host in each language."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from comparison import in_turns
from kinds import Row

HOSTS = Path(__file__).with_name("hosts")
MOST_RATIO = {"Node": 1.3}
# As in the comparison with other sandboxes.
PAUSE = 0.02
CALLS_IN_A_TURN = 10

Timer = Callable[[int], float]
"""Makes that many calls, and returns the seconds for each."""


def compiled(compiler: list[str], source: str, folder: str) -> list[str]:
    library = [f"-I{sys.prefix}/include", f"-L{sys.prefix}/lib", f"-Wl,-rpath,{sys.prefix}/lib", "-lagentbox"]
    program = f"{folder}/{source}.out"
    subprocess.run(
        [*compiler, "-O2", "-Wall", "-Werror", HOSTS / source, *library, "-o", program], check=True
    )
    return [program]


def seconds_for_each(host: subprocess.Popen[str], calls: int) -> float:
    assert host.stdin and host.stdout
    host.stdin.write(f"{calls}\n")
    host.stdin.flush()
    return float(host.stdout.readline()) / calls


def spaced_out(timer: Timer) -> Iterator[float]:
    for _ in range(CALLS_IN_A_TURN):
        time.sleep(PAUSE)
        yield timer(1)


def back_to_back(calls: int, timer: Timer) -> Iterator[float]:
    time.sleep(10 * PAUSE)  # For the last host to finish replacing its cells.
    yield timer(calls)


def measure(rounds: int, calls: int = 100) -> Iterator[Row]:
    # So every host's cells have this interpreter. scripts/setup --tests may have installed a current Node.
    path = f"{Path(sys.executable).parent}:{HOSTS.parents[1]}/build/node/bin:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        commands = {
            "C++": compiled(["c++", "-std=c++20"], "one_line.cpp", folder),
            "C": compiled(["cc"], "one_line.c", folder),
            "Node": ["node", str(HOSTS / "one_line.mjs")],
            "Python": [sys.executable, str(HOSTS / "one_line.py")],
        }
        start = partial(
            subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"PATH": path}
        )
        hosts = [stack.enter_context(start(command, text=True)) for command in commands.values()]
        timers = dict(zip(commands, (partial(seconds_for_each, host) for host in hosts), strict=True))
        for how, turns, take_turn in (
            ("spaced out", calls * rounds // CALLS_IN_A_TURN or 1, spaced_out),
            ("back to back", rounds, partial(back_to_back, 2 * calls)),
        ):
            times: dict[str, list[float]] = {name: [] for name in timers}
            for name in in_turns(list(timers), turns):
                times[name] += take_turn(timers[name])
            base = statistics.median(times.pop("C++"))
            for name, taken in times.items():
                yield Row(f"From {name}, {how}", statistics.median(taken), base, MOST_RATIO.get(name))
