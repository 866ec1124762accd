"""Runs HumanEval's reference solutions through Sandbox.map and through plain subprocesses, in turns."""

from __future__ import annotations

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import agentbox


def read_programs(path: Path) -> list[str]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        problems = [json.loads(line) for line in lines]
    return [
        f"{each['prompt']}{each['canonical_solution']}\n{each['test']}\ncheck({each['entry_point']})\n"
        for each in problems
    ]


def run_sandboxed(box: agentbox.Sandbox, programs: list[str], parallel: int) -> None:
    for result in box.map(programs, parallel=parallel):
        if not result.check().enforced.warm:
            sys.exit("a program did not take the warm path")


def run_plain(scripts: list[Path], parallel: int) -> None:
    def run(script: Path) -> None:
        subprocess.run([sys.executable, "-u", "-B", script], check=True, capture_output=True, env={})

    with ThreadPoolExecutor(parallel) as threads:
        list(threads.map(run, scripts))


def seconds_for(work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HumanEval.jsonl.gz")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    programs = read_programs(arguments.data)
    parallel = len(os.sched_getaffinity(0))

    with agentbox.Sandbox() as box, tempfile.TemporaryDirectory() as folder:
        scripts = [Path(folder, f"program_{number}.py") for number in range(len(programs))]
        for script, program in zip(scripts, programs, strict=True):
            script.write_text(program, encoding="utf-8")
        rounds = [
            (
                seconds_for(lambda: run_sandboxed(box, programs, parallel)),
                seconds_for(lambda: run_plain(scripts, parallel)),
            )
            for _ in range(arguments.rounds)
        ]
    sandboxed, plain = (len(programs) / statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{len(programs)} programs passed, {parallel} at a time; median of {arguments.rounds} rounds")
    print(f"agentbox            {sandboxed:6.0f} a second")
    print(f"plain subprocesses  {plain:6.0f} a second")
    print(f"ratio               {sandboxed / plain:6.2f}")


if __name__ == "__main__":
    main()
