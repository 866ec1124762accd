"""As one_line.cpp."""

import itertools
import sys
import time

import agentbox

numbers = itertools.count()
with agentbox.Sandbox() as box:
    for line in sys.stdin:
        began = time.perf_counter()
        for number in itertools.islice(numbers, int(line)):
            if int(box.run(f"print(6 * {number})").check().stdout) != 6 * number:
                sys.exit(1)
        print(time.perf_counter() - began, flush=True)
