"""Each kind of process is killed at random moments, under load. Only this test's own descendants are."""

import contextlib
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from servers import TAP, program_of
from support import cgroups_like, eventually, groups_of_spawner, python_command
from workload import POLICY, native, python, timeout, violation

import agentbox

pytestmark = [pytest.mark.cgroups, pytest.mark.alone]
KILLS = [12, pytest.param(150, marks=pytest.mark.slowest)]
GENERATIONS = {
    "spawner": ("agentbox-spawner", 0),
    "template": ("agentbox-spawner", 1),
    "init": ("agentbox-spawner", 2),
    "proxy": ("agentbox-proxy", 0),
    "cell_proxy": ("agentbox-proxy", 1),
}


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


@pytest.mark.parametrize("kills", KILLS)
@pytest.mark.parametrize("role", GENERATIONS)
def test_a_call_gets_its_result_or_an_honest_error_and_the_next_works(role, kills, world):
    others, seen, spawners = set(psutil.Process().children()), set(), set()
    is_proxied, stop = role in ("proxy", "cell_proxy"), threading.Event()
    kinds = [python, native, violation, timeout, *[request] * is_proxied]
    network = {"allow": f"api.test:{TAP}", "upstream_ca": world.ca} if is_proxied else {}

    def keep_calling(seed):
        chance = random.Random(seed)
        while not stop.is_set():
            with contextlib.suppress(agentbox.HostError):
                chance.choice(kinds)(box, f"{chance.getrandbits(64):016x}")

    chance = random.Random(role)
    with agentbox.Sandbox(agentbox.Policy(network=network, **POLICY)) as box, ThreadPoolExecutor() as pool:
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
        for caller in callers:
            caller.result()
        eventually(lambda: not any(map(is_alive, seen)))
        for kind in kinds:
            kind(box, "0a")
    assert set(psutil.Process().children()) <= others
    agentbox.Sandbox().close()
    assert not [group for spawner in spawners for group in groups_of_spawner(spawner)]


@pytest.mark.parametrize("kills", KILLS)
def test_nothing_outlives_a_host_that_is_killed(kills):
    folder = Path(__file__).parent
    source = f"""
        import agentbox, random, sys, threading
        sys.path.insert(0, {str(folder)!r})
        from workload import POLICY, any_call
        print(flush=True)
        box = agentbox.Sandbox(agentbox.Policy(network={{"allow": "api.test"}}, **POLICY))
        def keep_calling(chance):
            for _ in range(1000): any_call(box, chance)
        for seed in range(4): threading.Thread(target=keep_calling, args=[random.Random(seed)]).start()
    """
    chance, helpers = random.Random(1), []
    for _ in range(kills):
        with subprocess.Popen(python_command(source), stdout=subprocess.PIPE) as host:
            host.stdout.readline()
            time.sleep(chance.uniform(0, 0.7) ** 2)
            helpers += psutil.Process(host.pid).children(recursive=True)
            host.kill()
    assert len(helpers) > kills
    eventually(lambda: not any(map(is_alive, helpers)))
    assert not [
        group
        for group in cgroups_like("agentbox-cells-*")
        if int(group.split("-")[-2]) in {each.pid for each in helpers}
    ]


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
