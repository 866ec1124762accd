"""How long a call takes to start at each level, in one run. A level that is not ready is left out."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from functools import partial

from meters import spaced_out
from workloads import ONE_LINE

import agentbox

# Calls, and the pause before each, in which the next spare is built.
PACE = {
    "process": (200, 0.02),
    "container": (200, 0.02),
    "wasm": (200, 0.02),
    "gvisor": (9, 1),
    "microvm": (5, 6),
}
EMPTY_MODULE = '(module (func (export "_start")))'


def nothing(box: agentbox.Sandbox, level: str) -> agentbox.Result:
    return box.run(EMPTY_MODULE, language="wasm") if level == "wasm" else box.exec(["true"])


def median_milliseconds(call: Callable[[], agentbox.Result], calls: int, pause: float) -> float:
    call().check()
    return 1000 * statistics.median(spaced_out(lambda: call().check(), calls, pause))


def measure(level: str) -> list[float]:
    policy = agentbox.Policy(isolation=level, microvm={"accelerator": "emulated"})
    calls, pause = PACE[level]
    with agentbox.Sandbox(policy) as box:
        ready = median_milliseconds(partial(nothing, box, level), calls, pause)
        python = median_milliseconds(partial(box.run, ONE_LINE.source), calls, pause)
    with agentbox.Sandbox(policy, spare_cells=0) as box:
        return [ready, median_milliseconds(partial(nothing, box, level), calls, 0.02), python]


def main() -> None:
    print("| Level | Nothing, from a spare | Nothing, with no spare | One line of Python, from a spare |")
    print("| --- | --- | --- | --- |")
    for level in PACE:
        try:
            print(
                f"| {level} | " + " | ".join(f"{time:.1f} ms" for time in measure(level)) + " |", flush=True
            )
        except agentbox.HostError as error:
            print(f"{level} is left out: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
