"""What Ray adds to each job, on a local cluster with one worker for each core. It needs the ray extra."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial

import ray
from workloads import ONE_LINE

import agentbox
from agentbox.integrations import ray as on_ray

JOBS = 2000
ROUNDS = 5
CORES = len(os.sched_getaffinity(0))

Mapper = Callable[[list[str]], Iterable[agentbox.Result]]


def core_milliseconds_for_a_job(mapper: Mapper) -> float:
    start = time.perf_counter()
    for result in mapper([ONE_LINE.source] * JOBS):
        result.check()
    return 1000 * (time.perf_counter() - start) * CORES / JOBS


def main() -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init("local", num_cpus=CORES, include_dashboard=False)
    with agentbox.Sandbox() as box:
        mappers: dict[str, Mapper] = {"`Sandbox.map`": box.map}
        mappers |= {f"Ray, {size} to a task": partial(on_ray.map, batch_size=size) for size in (32, 1)}
        rounds = [[core_milliseconds_for_a_job(each) for each in mappers.values()] for _ in range(1 + ROUNDS)]
    times = [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
    print("| | A core's time for each job | More than `Sandbox.map` | Ratio |\n| --- | --- | --- | --- |")
    for name, each in zip(mappers, times, strict=True):
        print(f"| {name} | {each:.2f} ms | {each - times[0]:.2f} ms | {each / times[0]:.2f} |")


if __name__ == "__main__":
    main()
