"""One line of Python from a host in each language."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kinds import Row, medians

HOSTS = Path(__file__).with_name("hosts")
MOST_RATIO = {"Node": 1.3}
PAUSE = 0.02


def compiled(compiler: list[str], source: str, folder: str) -> list[str]:
    library = [f"-I{sys.prefix}/include", f"-L{sys.prefix}/lib", f"-Wl,-rpath,{sys.prefix}/lib", "-lagentbox"]
    program = f"{folder}/{source}.out"
    subprocess.run(
        [*compiler, "-O2", "-Wall", "-Werror", HOSTS / source, *library, "-o", program], check=True
    )
    return [program]


def seconds_for_each(host: subprocess.Popen[str], calls: int) -> float:
    assert host.stdin and host.stdout
    print(calls, file=host.stdin, flush=True)
    return float(host.stdout.readline()) / calls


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
        for how, count, turns, pause in (
            ("spaced out", 1, calls * rounds, PAUSE),
            ("back to back", 2 * calls, rounds, 10 * PAUSE),
        ):
            base, *others = medians([partial(seconds_for_each, host, count) for host in hosts], turns, pause)
            for name, seconds in zip(list(commands)[1:], others, strict=True):
                yield Row(f"From {name}, {how}", seconds, base, MOST_RATIO.get(name))
