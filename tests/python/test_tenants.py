"""Quotas. Every hog here is bounded by itself, and by its own cell's limits."""

import contextlib
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import PATIENCE, Sleeper, cgroups_like, children_of, eventually, printed, python_command

import agentbox
from agentbox import Manifest, Policy, PolicyError

pytestmark = [pytest.mark.cgroups, pytest.mark.guest, pytest.mark.alone]

NONE = {"cpus": None, "memory": None, "processes": None, "concurrency": None}
FORKS = """
import os, time
made = 0
try:
    while made < 20:
        if not os.fork(): time.sleep(600); os._exit(0)
        made += 1
except BlockingIOError: pass
print(made)
"""


def sandbox(**quota):
    return agentbox.Sandbox(Policy(tenants={"*": NONE | quota}, limits={"timeout": 4 * PATIENCE}))


def test_processes_are_counted_across_cells_and_tools():
    with sandbox(processes=35) as box:
        box.register_tool(Manifest("t", programs="*", limits={"open_files": 100}))
        with box.session(tenant="hog") as one, box.session(tenant="hog", tool="t") as two:
            assert printed(one, FORKS) == "20"
            assert int(printed(two, FORKS)) < 15
            assert printed(box, FORKS, tenant="other") == "20"


def test_a_tenants_calls_are_warm_and_within_its_quota():
    with sandbox(processes=35) as box, box.session(tenant="hog") as session:
        assert printed(session, FORKS) == "20"
        result = box.run(FORKS, tenant="hog")
    assert result.enforced.warm and 0 < int(result.stdout) < 15


@pytest.mark.parametrize(("cell", "tenant", "named"), [(1, 4, "limits"), (4, 1, "tenants")])
@pytest.mark.parametrize("held", [0, 20 << 20])
def test_a_violation_names_the_limit_that_was_reached(cell, tenant, named, held):
    policy = Policy(
        tenants={"*": NONE | {"processes": 16 * tenant, "memory": f"{96 * tenant}MiB"}},
        limits={"processes": 16 * cell, "memory": f"{96 * cell}MiB", "timeout": 4 * PATIENCE},
    )
    with agentbox.Sandbox(policy, spare_cells=0) as box, contextlib.ExitStack() as others:
        if held:
            others.enter_context(box.session(tenant="hog")).write_file("held", bytes(held))
        for source, key in (FORKS, "processes"), ("b'x' * (200 << 20)", "memory"):
            assert [each.target for each in box.run(source, tenant="hog").violations] == [f"{named}.{key}"]
        assert box.run("", tenant="hog").violations == []


def test_memory_is_counted_across_cells():
    hold = "held = b'x' * (100 << 20)"
    with sandbox(memory="180MiB") as box, box.session(tenant="other") as other:
        other.run(hold).check()
        with box.session(tenant="hog") as one, box.session(tenant="hog") as two:
            one.run(hold).check()
            # The kernel chooses which of the two to kill.
            assert two.run(hold).outcome == "out_of_memory" or one.run("len(held)").state_lost
            assert box.run("print(1)", tenant="third").ok
        assert other.run("len(held)").value == str(100 << 20)


def test_cpu_is_counted_across_cells():
    spin = "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass"
    with sandbox(cpus=0.5) as box, box.session(tenant="hog"):
        [group] = [
            each for each in map(Path, cgroups_like("agentbox-tenant-hog-*")) if (each / "cpu.stat").exists()
        ]
        assert all(each.ok for each in box.map([spin] * 2, tenant="hog", parallel=2))
        quota = (group / ("cpu.max" if (group / "cpu.max").exists() else "cpu.cfs_quota_us")).read_text()
        statistics = dict(line.split() for line in (group / "cpu.stat").read_text().splitlines())
    assert quota.split()[0] == "50000" and int(statistics["nr_throttled"]) > 0


def test_a_tenant_at_its_quota_neither_starves_nor_sees_another():
    sleeper = Sleeper()
    look = "import glob; print(glob.glob('/tmp/*'), sum('sleep' in open(p).read() for p in glob.glob('/proc/[0-9]*/comm')))"
    policy = Policy(tenants={"*": {"concurrency": 2}}, limits={"timeout": None})
    with (
        ThreadPoolExecutor(8) as threads,
        agentbox.Sandbox(policy, max_cells=3) as box,
        box.session(tenant="hog") as session,
    ):
        session.write_file("/tmp/mine", "")
        session.spawn(Sleeper().argv)
        queued = [threads.submit(box.exec, sleeper.argv, tenant="hog") for _ in range(8)]
        eventually(sleeper.pids)
        eventually(lambda: printed(session, look) == "['/tmp/mine'] 1")
        for _ in range(5):
            assert printed(box, look, tenant="other") == "[] 0"
        assert len(sleeper.pids()) == 1 and not any(each.done() for each in queued)


@pytest.mark.root
def test_each_has_its_own_helpers_and_user_and_leaves_nothing():
    sleepers = Sleeper(), Sleeper()
    with sandbox(memory="1GiB") as box, box.session(tenant="a") as one, box.session(tenant="../b c") as other:
        one.spawn(sleepers[0].argv), other.spawn(sleepers[1].argv)
        users = {os.stat(f"/proc/{eventually(each.pids)[0]}").st_uid for each in sleepers}
        assert len(users - {0}) == 2
        assert len({Path(each).name for each in cgroups_like("agentbox-tenant-*")}) == 2
    assert cgroups_like("agentbox-tenant-*") == []


def test_processes_share_a_quota_and_a_killed_one_is_swept():
    script = f"""
        import agentbox, time
        box = agentbox.Sandbox(agentbox.Policy(tenants={{"*": {NONE | {"processes": 35}}}}))
        session = box.session(tenant="hog")
        print(session.run({FORKS!r}).stdout, end="", flush=True)
        time.sleep(600)
    """
    with subprocess.Popen(python_command(script), stdout=subprocess.PIPE, text=True) as other:
        try:
            assert other.stdout.readline() == "20\n"
            with sandbox(processes=35) as box:
                assert int(printed(box, FORKS, tenant="hog")) < 15
            assert cgroups_like("agentbox-tenant-hog-*")
        finally:
            other.kill()
    eventually(lambda: not cgroups_like("agentbox-tenant-*"))


def test_a_call_must_name_a_tenant_that_has_a_quota():
    with agentbox.Sandbox(Policy(tenants={"a": {}})) as box:
        with pytest.raises(PolicyError, match="must name one"):
            box.run("")
        with pytest.raises(PolicyError, match="no quota"):
            box.run("", tenant="b")
        with (
            box.session(tenant="a") as session,
            pytest.raises(PolicyError, match="a step cannot name another"),
        ):
            session.run("", tenant="b")


@pytest.mark.parametrize("warm", [True, False])
def test_many_tenants_in_turn_share_few_helpers_and_each_is_under_its_own_quota(warm):
    earlier = set(children_of(os.getpid()))
    policy = Policy(warm=warm, tenants={"*": {}}, limits={"timeout": 4 * PATIENCE})
    with agentbox.Sandbox(policy) as box:
        for number in range(18):
            box.exec(["true"], tenant=f"t{number}").check()
        for tenant in "new", "t0", "t17", "newer":
            box.run("", tenant=tenant).check()  # So that the next call may find a spare.
            sleeper = Sleeper()
            with ThreadPoolExecutor(1) as threads, box.session(tenant="bystander"):
                call = threads.submit(
                    box.run, f"import os; os.system('{' '.join(sleeper.argv)}')", tenant=tenant
                )
                [pid] = eventually(sleeper.pids)
                groups = Path(f"/proc/{pid}/cgroup").read_text()
                os.kill(pid, signal.SIGKILL)
                assert call.result().enforced.warm == warm
            assert set(re.findall(r"agentbox-tenant-(\w+)-", groups)) == {tenant}
        assert len(set(children_of(os.getpid())) - earlier) <= 19
        eventually(lambda: len({Path(each).name for each in cgroups_like("agentbox-tenant-*")}) <= 18)
    assert cgroups_like("agentbox-tenant-*") == []


@pytest.mark.root
def test_tenants_that_run_at_once_never_share_a_user():
    sleepers = [Sleeper() for _ in range(20)]
    with sandbox() as box, contextlib.ExitStack() as sessions:
        for number in range(16):
            box.exec(["true"], tenant=f"earlier{number}").check()
        for number, sleeper in enumerate(sleepers):
            sessions.enter_context(box.session(tenant=f"t{number}")).spawn(sleeper.argv)
        assert len({os.stat(f"/proc/{eventually(each.pids)[0]}").st_uid for each in sleepers}) == 20


def test_a_small_quota_is_not_spent_on_spares():
    def forks(**options):
        with agentbox.Sandbox(Policy(tenants={"*": NONE | {"processes": 20}}), **options) as box:
            box.run("", tenant="t").check()
            time.sleep(0.5)
            return int(printed(box, FORKS, tenant="t"))

    assert forks() == forks(spare_cells=0) < 20


def test_the_spares_of_all_a_tenants_tools_and_sandboxes_take_little_of_its_quota():
    policy = Policy(tenants={"*": NONE | {"processes": 128}}, limits={"timeout": 4 * PATIENCE})

    def waiting_cells():
        inside = cgroups_like("agentbox-tenant-t-*/agentbox-cells-*/[0-9]*/cgroup.procs")
        return {text for file in inside if (text := read_if_there(file))}

    with agentbox.Sandbox(policy) as one, agentbox.Sandbox(policy) as other:
        for number, box in enumerate([one, other] * 2):
            box.register_tool(Manifest("t", programs="*", limits={"open_files": 100 + number}))
            for _ in range(2):
                box.run("", tenant="t", tool="t").check()
                box.exec(["true"], tenant="t", tool="t").check()
        time.sleep(1)
        eventually(lambda: len(waiting_cells()) == 1)


def read_if_there(file):
    with contextlib.suppress(OSError):
        return Path(file).read_text()


@pytest.mark.parametrize("warm", [True, False])
def test_a_call_waits_for_room_in_its_tenants_quota(warm):
    policy = Policy(warm=warm, tenants={"*": NONE | {"processes": 16}}, limits={"timeout": 4 * PATIENCE})
    with agentbox.Sandbox(policy) as box, ThreadPoolExecutor(1) as threads:
        with box.session(tenant="t") as session:
            assert int(printed(session, FORKS)) < 20
            call = threads.submit(box.run, "print(1)", tenant="t")
            time.sleep(1)
            assert not call.done()
        assert call.result().stdout == "1\n"
