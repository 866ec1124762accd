"""Times the contenders in turns, so that a change in the machine's pace meets all alike."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from contenders import CORES, Contender
from meters import busy_seconds, held_bytes, percentile, seconds_for, spaced_out
from workloads import Program

SANDBOXES_WEIGHED = 40
KERNEL_CATCHES_UP = 0.15

Taker = TypeVar("Taker")


@dataclass(frozen=True)
class Latency:
    p50: float
    p99: float


@dataclass(frozen=True)
class Throughput:
    rate: float
    cpu_seconds: float
    """For each program."""


def in_turns(contenders: Sequence[Taker], rounds: int) -> Iterator[Taker]:
    for number in range(rounds):
        first = number % len(contenders)
        yield from (*contenders[first:], *contenders[:first])


def say(text: str) -> None:
    print(f"benchmark: {text}", file=sys.stderr, flush=True)


def latencies(
    contenders: Sequence[Contender], program: Program, rounds: int, calls: int, pause: float
) -> dict[str, Latency]:
    runners = {each: each.prepare(program) for each in contenders}
    times: dict[str, list[float]] = {each.name: [] for each in contenders}
    for each in contenders:
        each.threads.submit(runners[each]).result()
    for each in in_turns(contenders, rounds):
        times[each.name] += each.threads.submit(spaced_out, runners[each], calls, pause).result()
    return {name: Latency(percentile(taken, 50), percentile(taken, 99)) for name, taken in times.items()}


def throughputs(
    contenders: Sequence[Contender], programs: Sequence[Program], rounds: int
) -> dict[str, Throughput]:
    runners = {each: each.prepare_all(programs) for each in contenders}
    # It uses up any sandboxes that were built ahead.
    lead_ins = {each: each.prepare_all([programs[0]] * 20 * CORES) for each in contenders}
    samples: dict[str, list[tuple[float, float]]] = {each.name: [] for each in contenders}
    for each in in_turns(contenders, rounds):
        lead_ins[each]()
        before = busy_seconds()
        wall = seconds_for(runners[each])
        time.sleep(KERNEL_CATCHES_UP)
        samples[each.name].append((len(programs) / wall, (busy_seconds() - before) / len(programs)))
    return {
        name: Throughput(*(statistics.median(column) for column in zip(*taken, strict=True)))
        for name, taken in samples.items()
    }


def bytes_for_each_sandbox(contender: Contender, count: int = SANDBOXES_WEIGHED) -> float:
    run_all = contender.prepare_all([Program(argv=("sleep", "5"))] * count, parallel=count)
    before = held_bytes()
    running = contender.threads.submit(run_all)
    time.sleep(1.5)
    during = held_bytes()
    running.result()
    return (during - before) / count
