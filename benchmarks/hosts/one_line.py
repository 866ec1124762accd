"""As one_line.cpp."""

import itertools
import sys
import time

import agentbox

numbers = itertools.count()
with agentbox.Sandbox() as box:
    for line in sys.stdin:
        began = time.perf_counter()
        for _ in range(int(line)):
            box.run(f"print(6 * {next(numbers)})").check()
        print(time.perf_counter() - began, flush=True)
