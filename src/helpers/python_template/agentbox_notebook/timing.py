"""%time and %timeit."""

import math
import resource
import textwrap
from time import perf_counter
from timeit import Timer
from typing import Any

from . import UsageError, kernel, syntax

SHORTEST_RUN = 0.2


def in_words(seconds: float, digits: int = 3) -> str:
    if seconds >= 60:
        return f"{seconds // 60:.0f}min {int(seconds % 60)}s"
    units = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6), ("ns", 1e-9))
    unit, size = next((each for each in units if seconds >= each[1]), units[-1])
    return f"{float(f'{seconds / size:.{digits}g}'):g} {unit}"


def time(line: str, body: str, scope: dict[str, Any]) -> object:
    if body and line.partition("#")[0]:
        raise UsageError("Can't use statement directly after '%%time'!")
    before, start = resource.getrusage(resource.RUSAGE_SELF), perf_counter()
    value = kernel.evaluate(body or line, f"<step {kernel.steps}, timed>", scope)
    wall, after = perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
    print(f"CPU times: user {in_words(user)}, sys: {in_words(system)}, total: {in_words(user + system)}")
    print(f"Wall time: {in_words(wall)}")
    return value


class TimeitResult:
    def __init__(self, loops: int, all_runs: list[float], digits: int) -> None:
        self.loops, self.repeat, self.all_runs, self._digits = loops, len(all_runs), all_runs, digits
        self.timings = [each / loops for each in all_runs]
        self.best, self.worst = min(self.timings), max(self.timings)
        self.average = sum(self.timings) / self.repeat
        self.stdev = math.sqrt(sum((each - self.average) ** 2 for each in self.timings) / self.repeat)

    def __str__(self) -> str:
        mean, spread = (in_words(each, self._digits) for each in (self.average, self.stdev))
        runs = f"{self.repeat} run{'s' * (self.repeat != 1)}"
        loops = f"{self.loops:,} loop{'s' * (self.loops != 1)}"
        return f"{mean} ± {spread} per loop (mean ± std. dev. of {runs}, {loops} each)"

    def __repr__(self) -> str:
        return f"<TimeitResult : {self}>"


def timeit(line: str, body: str, scope: dict[str, Any]) -> TimeitResult | None:
    options, code = syntax.timeit_options(line)
    statement, setup = (textwrap.dedent(body), code) if body else (code, "")
    variables = scope if scope is kernel.variables else {**kernel.variables, **scope}
    timer = Timer(statement or "pass", setup or "pass", globals=variables)
    loops = options.get("n") or next(
        10**power for power in range(10) if timer.timeit(10**power) >= SHORTEST_RUN
    )
    result = TimeitResult(loops, timer.repeat(options.get("r") or 7, loops), options.get("p") or 3)
    if "q" not in options:
        print(result)
    return result if "o" in options else None
