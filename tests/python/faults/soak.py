"""Mixed calls from many threads, and what is left afterwards. scripts/soak runs it.

usage: soak.py [CALLS [SEED]]    It prints JSON, and exits with 1 if something was left or grew.
"""

import contextlib
import ctypes
import gc
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from leftovers import cell_folders_of, loop_devices_of
from support import PATIENCE, cgroups_like, enter_private_network, eventually
from task_images import write_busybox_root
from workload import MIX, any_call, policy_for

import agentbox

THREADS = 16
WARM_UP = 300
TEMPLATES = {"memory": 2, "disk": 1, "folder": 1}  # The image has no Python.
MOST_GROWTH = {"memory": 16 << 20}  # Nothing else may grow at all.
LIBC = ctypes.CDLL(None)
M_TRIM_THRESHOLD = -1


def holdings_of(processes):
    return {
        "memory": sum(each.memory_info().rss for each in processes),
        "descriptors": sum(each.num_fds() for each in processes),
        "mounts": sum(
            len(Path(f"/proc/{each.pid}/mountinfo").read_text().splitlines()) for each in processes
        ),
    }


def living_descendants_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [each for each in process.children(recursive=True) if each.status() != psutil.STATUS_ZOMBIE]
    return []


def await_rest(spawners):
    """Until no cell is left, but only the spawners and their templates."""
    for storage, spawner in spawners.items():
        eventually(
            lambda spawner=spawner, count=TEMPLATES[storage]: (
                len(living_descendants_of(spawner)) == count or time.sleep(0.2)
            )
        )
    time.sleep(0.5)


def holdings_at_rest(host, boxes, spawners, cache):
    await_rest(spawners)
    # A spawner reaps the processes that removed cells' storage when the next cell ends, so one ends alone.
    for box in boxes.values():
        box.session().close()
    await_rest(spawners)
    gc.collect()
    LIBC.malloc_trim(0)
    return holdings_of([host, *living_descendants_of(host)]) | {
        "processes": len(host.children(recursive=True)),
        "cgroups": sum(
            len(cgroups_like(f"agentbox-cells-{each.pid}-*/[0-9]*")) for each in spawners.values()
        ),
        "loop_devices": len(loop_devices_of(cache)),
        "files": len(list(cache.rglob("*"))),
    }


def soak(calls, seed, cache, spare_cells):
    host, boxes, spawners = psutil.Process(), {}, {}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(THREADS) as pool:
        for storage in MIX:
            boxes[storage] = stack.enter_context(
                agentbox.Sandbox(policy_for(storage), spare_cells=spare_cells)
            )
            [spawners[storage]] = set(host.children()) - set(spawners.values())
            boxes[storage].exec(
                ["true"]
            ).check()  # It takes the first cell, which is built even with no spares.

        def run(count, stage):
            def share(thread):
                chance = random.Random(f"{seed} {stage} {thread}")
                return Counter(any_call(boxes, chance) for _ in range(thread, count, THREADS))

            kinds = sum(pool.map(share, range(THREADS)), Counter())
            time.sleep(30 if spare_cells is None else 0)  # Then the spares are dropped.
            return kinds, holdings_at_rest(host, boxes, spawners, cache)

        _, early = run(max(WARM_UP, calls // 20), "early")
        kinds, late = run(calls, "late")
    return spawners.values(), {"calls": kinds, "growth": {name: late[name] - early[name] for name in late}}


def main(calls=100_000, seed=1):
    # Left to itself, malloc keeps a branch's freed buffers in each thread's arena, which would look like a leak.
    LIBC.mallopt(M_TRIM_THRESHOLD, 128 << 10)
    host = psutil.Process()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache_folder:
        cache = Path(cache_folder)
        os.environ.update(TMPDIR=folder, AGENTBOX_CACHE=cache_folder)
        os.chdir(folder)
        write_busybox_root(cache / "root.tar")
        agentbox.import_image(cache / "root.tar", "base")
        before = holdings_of([host])
        spawners, found = soak(calls, seed, cache, spare_cells=None if calls >= 10_000 else 0)
        gc.collect()
        after = holdings_of([host])
        # The last disks are unmounted a moment after their Sandbox has closed.
        deadline = time.monotonic() + PATIENCE
        while loop_devices_of(cache) and time.monotonic() < deadline:
            time.sleep(0.01)
        found["left"] = {name: after[name] - before[name] for name in ("descriptors", "mounts")} | {
            "processes": len(host.children()),
            "cgroups": sum(len(cgroups_like(f"agentbox-cells-{each.pid}-*")) for each in spawners),
            "loop_devices": len(loop_devices_of(cache)),
            "files": len(os.listdir(folder) + cell_folders_of(cache)),
        }
    print(json.dumps(found))
    return any(found["left"].values()) or any(
        grown > MOST_GROWTH.get(name, 0) for name, grown in found["growth"].items()
    )


if __name__ == "__main__":
    enter_private_network()
    sys.exit(main(*map(int, sys.argv[1:])))
