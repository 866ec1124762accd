"""The budget of spares, spares with a network, and more than one spawner for a policy."""

import os
import signal
import subprocess
import time

import pytest
from servers import TAP, program_of
from spares import on_a_spare
from support import children_of, command_line, eventually, unconfined

import agentbox
from agentbox import Manifest, Policy


def spawners():
    return {pid for pid in children_of(os.getpid()) if command_line(pid) == ["agentbox-spawner"]}


def cells_of(spawners):
    return [init for each in spawners for template in children_of(each) for init in children_of(template)]


def test_many_tools_share_one_budget_and_each_keeps_a_spare():
    earlier = spawners()
    with agentbox.Sandbox(spare_cells=5) as box:
        for number in range(6):
            box.register_tool(Manifest(f"t{number}", limits={"memory": f"{100 + number}MiB"}))
            assert all(result.ok for result in box.map([""] * 12, tool=f"t{number}", parallel=6))
        for number in range(6):
            assert on_a_spare(box, "", tool=f"t{number}").ok
        time.sleep(1)
        eventually(lambda: 6 <= len(cells_of(spawners() - earlier)) <= 10)


def test_idle_backends_are_bounded():
    earlier = spawners()
    with agentbox.Sandbox(spare_cells=0) as box:
        for number in range(24):
            box.register_tool(Manifest(f"t{number}", programs="*", limits={"open_files": 100 + number}))
            assert box.exec(["sh", "-c", "ulimit -n"], tool=f"t{number}").stdout == f"{100 + number}\n"
        eventually(lambda: len(spawners() - earlier) == 17)


def networked(world, **options):
    network = {"allow": [f"api.test:{TAP}"], "upstream_ca": world.ca}
    return agentbox.Sandbox(Policy(network=network, **options.pop("keys", {})), **options)


ASK = program_of(f"ask('https://api.test:{TAP}/'); ask('https://other.test/')")


def test_a_spares_proxy_serves_and_reports_its_call(world):
    with networked(world) as box:
        result = on_a_spare(box, ASK)
    assert result.stdout == "200\n403\n"
    assert [(each.host, each.allowed) for each in result.requests] == [
        ("api.test", True),
        ("other.test", False),
    ]


def test_a_spare_gets_the_secret_of_its_own_call(world):
    asked = []

    def fetch(request):
        asked.append(request.task)
        return f"secret-of-{request.task}"

    keys = {"secrets": {"KEY": agentbox.Secret(file=True)}}
    with networked(world, keys=keys, secrets={"KEY": fetch}) as box:
        for task in "ab":
            assert on_a_spare(box, "print(open('/config/KEY').read()[-1])", task=task).stdout == f"{task}\n"
    assert set(asked) == {"a", "b"}


def test_the_authority_outlasts_a_long_call(world):
    source = """
        import os, ssl, time
        [own] = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"]).get_ca_certs()
        print(ssl.cert_time_to_seconds(own["notAfter"]) - time.time())
    """
    with networked(world) as box:
        assert 3000 < float(on_a_spare(box, source).stdout) < 86_400
        assert float(box.run(source.replace("\n        ", "\n"), timeout=86_400).stdout) > 86_400


def test_spares_whose_proxy_was_lost_are_not_used(world, proxies):
    with networked(world) as box:
        on_a_spare(box, "")
        [proxy] = proxies()
        waiting = eventually(lambda: children_of(proxy))
        os.kill(proxy, signal.SIGKILL)
        # A spare that was still being built may have another proxy started at once.
        eventually(lambda: not any(map(command_line, [proxy, *waiting])))
        result = on_a_spare(box, ASK)
    assert result.stdout == "200\n403\n"


MANY_CORES = """
#define _GNU_SOURCE
#include <sched.h>
int sched_getaffinity(pid_t pid, size_t size, cpu_set_t* cores) {
    CPU_ZERO_S(size, cores);
    for (int core = 0; core < 12; ++core) CPU_SET_S(core, size, cores);
    return 0;
}
"""


@pytest.mark.parametrize(
    "keys", [{}, pytest.param({"tenants": {"*": {"concurrency": None}}}, marks=pytest.mark.cgroups)], ids=str
)
def test_a_host_with_many_cores_adds_spawners_under_load(tmp_path, keys):
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", tmp_path / "cores.so"], input=MANY_CORES, text=True, check=True
    )
    host = f"""
        import agentbox, os, time
        def spawners():
            tasks = os.listdir("/proc/self/task")
            return sum(len(open(f"/proc/self/task/{{task}}/children").read().split()) for task in tasks)
        source = "print({{}}, hash('a'))"  # Each template has a hash secret of its own.
        with agentbox.Sandbox(agentbox.Policy(**{keys})) as box:
            secrets = {{box.run(source.format(0), tenant="t").stdout.split()[1] for _ in range(5)}}
            print(len(secrets), end=" ")
            for _ in range(50):
                results = box.map(map(source.format, range(60)), parallel=12, tenant="t")
                numbers, found = zip(*(each.check().stdout.split() for each in results))
                assert numbers == tuple(map(str, range(60)))
                if len(secrets := secrets | set(found)) == 3: break
            print(len(secrets), spawners() - {bool(keys)})
    """
    assert unconfined(host, env=os.environ | {"LD_PRELOAD": str(tmp_path / "cores.so")}) == "1 3 3"
