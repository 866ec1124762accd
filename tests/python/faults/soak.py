"""Mixed calls from many threads, and what is left afterwards. scripts/soak runs it.

usage: soak.py [CALLS [SEED]]    It prints JSON, and exits with 1 if something was left or grew.
"""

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
from support import cgroups_like, enter_private_network, eventually
from workload import POLICY, any_call

import agentbox

THREADS = 16
WARM_UP = 300
MOST_GROWTH = {"memory": 16 << 20, "descriptors": 0, "mounts": 0, "cgroups": 0}


def holdings_of(processes):
    return {
        "memory": sum(each.memory_info().rss for each in processes),
        "descriptors": sum(each.num_fds() for each in processes),
        "mounts": sum(
            len(Path(f"/proc/{each.pid}/mountinfo").read_text().splitlines()) for each in processes
        ),
    }


def at_rest(host, spawner):
    """Once no cell is left, but only the spawner and its two templates."""
    eventually(lambda: len(spawner.children(recursive=True)) == 2 or time.sleep(0.2))
    time.sleep(0.5)
    gc.collect()
    groups = cgroups_like(f"agentbox-cells-{spawner.pid}-*/[0-9]*")
    return holdings_of([host, spawner, *spawner.children()]) | {"cgroups": len(groups)}


def soak(calls, seed, spare_cells):
    host = psutil.Process()
    with (
        agentbox.Sandbox(agentbox.Policy(**POLICY), spare_cells=spare_cells) as box,
        ThreadPoolExecutor(THREADS) as pool,
    ):
        [spawner] = host.children()

        def run(count, stage):
            def share(thread):
                chance = random.Random(f"{seed} {stage} {thread}")
                return Counter(any_call(box, chance) for _ in range(thread, count, THREADS))

            kinds = sum(pool.map(share, range(THREADS)), Counter())
            time.sleep(30 if spare_cells is None else 0)  # Then the spares are dropped.
            return kinds, at_rest(host, spawner)

        _, early = run(max(WARM_UP, calls // 20), "early")
        kinds, late = run(calls, "late")
    return spawner.pid, {"calls": kinds, "growth": {name: late[name] - early[name] for name in late}}


def main(calls=100_000, seed=1):
    host = psutil.Process()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = folder
        os.chdir(folder)
        before = holdings_of([host])
        spawner, found = soak(calls, seed, spare_cells=None if calls >= 10_000 else 0)
        gc.collect()
        after = holdings_of([host])
        found["left"] = {name: after[name] - before[name] for name in ("descriptors", "mounts")} | {
            "processes": len(host.children()),
            "cgroups": len(cgroups_like(f"agentbox-cells-{spawner}-*")),
            "files": len(os.listdir(folder)),
        }
    print(json.dumps(found))
    return any(found["left"].values()) or any(
        found["growth"][name] > most for name, most in MOST_GROWTH.items()
    )


if __name__ == "__main__":
    enter_private_network()
    sys.exit(main(*map(int, sys.argv[1:])))
