"""A host that runs out of something gets right results or agentbox's errors, and works again afterwards."""

import json
import os
import textwrap
from pathlib import Path

import pytest
from hosts import after, run_on
from support import PATIENCE, command, python_command

HOST = f"""
import agentbox, contextlib, gc, json, os, resource, sys, time
import asyncio, concurrent.futures.thread
sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[:2]]!r}
import workload

endings = set()
policy = agentbox.Policy(**workload.POLICY)
KINDS = workload.python, workload.native, workload.violation, workload.session

def attempt(work):
    try:
        work()
        endings.add("worked")
    except agentbox.HostError:
        endings.add("refused")

def use(box):
    for kind in KINDS:
        attempt(lambda: kind(box, "0a"))

def open_and_use(**options):
    with agentbox.Sandbox(policy, **options) as box:
        use(box)
"""


def endings_of(source, host=()):
    program = HOST + textwrap.dedent(source) + "print(json.dumps(sorted(endings)))"
    ran = run_on(list(host), *python_command(program), timeout=8 * PATIENCE)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_descriptors():
    source = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

        @contextlib.contextmanager
        def only(spare):
            held = []
            with contextlib.suppress(OSError):
                for _ in range(512): held.append(os.dup(0))
            for _ in range(spare): os.close(held.pop())
            yield
            for each in held: os.close(each)

        open_and_use()
        before = os.listdir("/proc/self/fd")
        for spare in range(24):
            with only(spare):
                attempt(open_and_use)
            with agentbox.Sandbox(policy, spare_cells=0) as box:
                with only(spare):
                    use(box)
                for kind in KINDS: kind(box, "0b")
        del box
        gc.collect()
        assert os.listdir("/proc/self/fd") == before
    """
    assert endings_of(source) == ["refused", "worked"]


@pytest.fixture
def own_group():
    """One that counts processes, beneath the one that the tests are in."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = [path for _, controllers, path in lines if controllers == "pids"]
    if not paths:
        pytest.skip("needs cgroup v1")
    (group := Path(f"/sys/fs/cgroup/pids{paths[0]}/shortage-{os.getpid()}")).mkdir()
    yield group
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


@pytest.mark.root
@pytest.mark.cgroups
def test_processes(own_group):
    source = f"""
        def allow(most):
            with open("{own_group}/pids.max", "w") as file: file.write(str(most))

        KINDS = workload.python, workload.violation  # The others fork, which would fail as at their own limit.
        with open("{own_group}/cgroup.procs", "w") as file: file.write("0")
        for most in range(1, 16):
            allow(most)
            attempt(open_and_use)
            allow(200)
            with agentbox.Sandbox(policy, spare_cells=0) as box:
                allow(most)
                use(box)
                allow(200)
                for kind in KINDS: kind(box, "0b")
    """
    assert endings_of(source) == ["refused", "worked"]


@pytest.mark.root
def test_disk(tmp_path):
    source = f"""
        import shutil
        os.chdir("{tmp_path}")
        os.environ["TMPDIR"] = os.getcwd()
        with agentbox.Sandbox(policy, audit_log="small/log") as box:
            for pages in range(6):
                with open("small/filler", "wb") as file:
                    file.write(bytes(shutil.disk_usage("small").free - 4096 * pages))
                use(box)
                attempt(lambda: box.run("open('big', 'w').write('x' * 50000)").save_files("small/out"))
                assert not os.path.exists("small/out/big")
                os.remove("small/filler")
                for kind in KINDS: kind(box, "0b")
        shutil.copy("small/log", "log")
    """
    (tmp_path / "small").mkdir()
    assert endings_of(source, after(f"mount -t tmpfs -o size=4m tmpfs {tmp_path}/small")) == [
        "refused",
        "worked",
    ]
    verified = command("audit", "verify", tmp_path / "log")
    assert verified.returncode == 0, verified.stdout
