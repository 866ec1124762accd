"""Runs a call in a cell that was built ahead of it."""

import os
import textwrap
import time

from support import eventually

# Init's start, in clock ticks since the boot.
SAY_START = "print(open('/proc/1/stat').read().split()[21], file=__import__('sys').stderr); "


def ticks_now():
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def try_on_a_spare(box, source, before=lambda: None, **options):
    """The result, or None if the cell was built for the call. `before` runs when spares have had time."""
    time.sleep(0.1)
    ticks = ticks_now()
    before()
    result = box.run(f"{SAY_START}exec({textwrap.dedent(source)!r})", **options)
    return result if int(result.stderr.split()[0]) < ticks - 1 else None


def on_a_spare(box, source, **options):
    [result] = eventually(
        lambda: [each] if (each := try_on_a_spare(box, source, **options)) is not None else []
    )
    return result
