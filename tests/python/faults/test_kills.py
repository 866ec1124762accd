"""Each kind of process is killed at random moments, under load. Only this test's own descendants are."""

import contextlib
import gc
import os
import random
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from leftovers import storage_in_use
from servers import TAP, program_of
from support import cgroups_like, eventually, groups_of_spawner, python_command
from workload import (
    MIX,
    ROOT_KINDS,
    branch,
    grade_output,
    grade_with_tests,
    native,
    policy_for,
    python,
    rollback,
    root_branch,
    timeout,
    violation,
)

import agentbox

pytestmark = [pytest.mark.cgroups, pytest.mark.alone]
GENERATIONS = {
    "spawner": ("agentbox-spawner", 0),
    "template": ("agentbox-spawner", 1),
    "init": ("agentbox-spawner", 2),
    "proxy": ("agentbox-proxy", 0),
    "cell_proxy": ("agentbox-proxy", 1),
}
CALLS = [python, native, violation, timeout]
# Each has its storage, and its kinds of call.
WORK = {
    "calls": ("memory", CALLS),
    "checkpoints": ("memory", [rollback, branch]),
    "grading": ("memory", [grade_output, grade_with_tests]),
    "root_on_a_disk": ("disk", list(ROOT_KINDS)),
    "root_in_a_folder": ("folder", list(ROOT_KINDS)),
}


def with_kills(cases, main_case=None):
    """Each case has a short run and a full one. Beside a main case, the others' short runs are shorter."""
    short = [(case, 12 if main_case in (case, None) else 4) for case in cases]
    return short + [pytest.param(case, 150, marks=pytest.mark.slowest) for case in cases]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def processes_of(role, others):
    name, depth = GENERATIONS[role]
    with contextlib.suppress(psutil.Error):
        found = [
            each
            for each in psutil.Process().children()
            if each not in others and each.cmdline()[:1] == [name]
        ]
        for _ in range(depth):
            found = [child for each in found for child in each.children()]
        return list(filter(is_alive, found))
    return []


def request(box, mark):
    """With its proxy gone, a program may see its request fail before the host sees the loss."""
    result = box.run(program_of(f'ask("https://api.test:{TAP}/{mark}"); print({mark!r})'))
    assert result.stdout in (f"200\n{mark}\n", f"failed\n{mark}\n"), result
    assert [each.path for each in result.requests] == [f"/{mark}"] or "failed" in result.stdout, result


def reports_a_kill(error):
    """Closing a killed session raises too, and must not hide a wrong result from before that."""
    # A step after the kill is refused with the cause. One that starts with "it" is the session's own outcome.
    is_honest = isinstance(error, agentbox.HostError) or (
        isinstance(error, agentbox.PolicyError) and re.match(r"this session is closed \((?!it )", str(error))
    )
    return is_honest and (error.__context__ is None or reports_a_kill(error.__context__))


def own_descriptors():
    gc.collect()
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add((number, os.readlink(f"/proc/self/fd/{number}")))
    return found


def call_while_killing(role, kills, policy, kinds):
    others, seen, spawners = set(psutil.Process().children()), set(), set()
    descriptors, mounts = own_descriptors(), Path("/proc/self/mountinfo").read_text()
    stop = threading.Event()

    def keep_calling(seed):
        chance, endings = random.Random(seed), Counter()
        while not stop.is_set():
            try:
                chance.choice(kinds)(box, f"{chance.getrandbits(64):016x}")
                endings["right"] += 1
            except agentbox.Error as error:
                if not reports_a_kill(error):
                    raise
                endings["error"] += 1
        return endings

    chance = random.Random(role)
    with agentbox.Sandbox(policy) as box, ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling, seed) for seed in range(4)]
        try:
            for _ in range(kills):
                time.sleep(chance.uniform(0, 0.2))
                victim = chance.choice(eventually(lambda: processes_of(role, others)))
                spawners.update(each.pid for each in processes_of("spawner", others))
                with contextlib.suppress(psutil.NoSuchProcess):
                    seen.update([victim, *victim.children(recursive=True)])
                    victim.kill()
        finally:
            stop.set()
        print(dict(sum((caller.result() for caller in callers), Counter())))
        eventually(lambda: not any(map(is_alive, seen)))
        for kind in kinds:
            kind(box, "0a")
    assert set(psutil.Process().children()) <= others
    box = None  # A closed Sandbox has descriptors until it is freed.
    assert own_descriptors() <= descriptors
    assert Path("/proc/self/mountinfo").read_text() == mounts
    agentbox.Sandbox().close()
    assert not [group for spawner in spawners for group in groups_of_spawner(spawner)]


@pytest.mark.parametrize("role", ["spawner", "template", "init"])
@pytest.mark.parametrize(("work", "kills"), with_kills(WORK, "calls"))
def test_a_call_gets_its_result_or_an_honest_error_and_the_next_works(work, role, kills, store):
    storage, kinds = WORK[work]
    call_while_killing(role, kills, policy_for(storage), kinds)
    eventually(lambda: not storage_in_use(store))


@pytest.mark.parametrize(("role", "kills"), with_kills(["proxy", "cell_proxy"]))
def test_the_same_holds_when_a_proxy_is_killed(role, kills, world):
    network = {"allow": f"api.test:{TAP}", "upstream_ca": world.ca}
    call_while_killing(role, kills, policy_for("memory", network=network), [*CALLS, request])


@pytest.mark.parametrize(("storage", "kills"), with_kills(MIX, "memory"))
def test_nothing_outlives_a_host_that_is_killed(storage, kills, store):
    folder = Path(__file__).parent
    source = f"""
        import agentbox, random, sys, threading, traceback
        sys.path[:0] = {[str(folder), str(folder.parent)]!r}
        from workload import MIX, policy_for
        print(flush=True)
        box = agentbox.Sandbox(policy_for({storage!r}, network={{"allow": "api.test"}}))
        def keep_calling(chance):
            try:
                for kind in chance.choices(list(MIX[{storage!r}]), k=1000): kind(box, f"{{chance.getrandbits(64):016x}}")
            except Exception:
                print(traceback.format_exc(), flush=True)
        for seed in range(4): threading.Thread(target=keep_calling, args=[random.Random(f"{{sys.argv[1]}} {{seed}}")]).start()
    """
    chance, helpers = random.Random(1), []
    for seed in range(kills):
        with subprocess.Popen(
            [*python_command(source), str(seed)], stdout=subprocess.PIPE, text=True
        ) as host:
            host.stdout.readline()
            time.sleep(chance.uniform(0, 0.7) ** 2)
            helpers += psutil.Process(host.pid).children(recursive=True)
            host.kill()
            assert host.stdout.read() == ""
    assert len(helpers) > kills
    eventually(lambda: not any(map(is_alive, helpers)))
    assert not [
        group
        for group in cgroups_like("agentbox-cells-*")
        if int(group.split("-")[-2]) in {each.pid for each in helpers}
    ]
    eventually(lambda: not storage_in_use(store))
    with agentbox.Sandbox(policy_for(storage)) as box:
        (branch if storage == "memory" else root_branch)(box, "0a")


@pytest.mark.parametrize("role", ["spawner", "template", "init"])
def test_a_step_whose_session_is_killed_gets_an_error(role):
    others = set(psutil.Process().children())
    with agentbox.Sandbox(spare_cells=0) as box:
        for _ in range(10):
            session = box.session()
            step = session.spawn(["sleep", "60"])
            session.exec(["true"]).check()
            victims = processes_of(role, others)
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.kill()
            for ending in (step.wait, session.close):
                with pytest.raises(agentbox.HostError, match="killed from outside"):
                    ending()
            eventually(lambda victims=victims: not any(map(is_alive, victims)))
        native(box, "0a")
