"""What a session keeps when its code asks for too much memory. Each program is bounded, should a limit fail."""

import shlex

import pytest
from support import PATIENCE, at_level, eventually

import agentbox

LIMITS = {"memory": "256MiB", "timeout": PATIENCE}
POLICIES = {
    "warm": agentbox.Policy(limits=LIMITS),
    "cold": agentbox.Policy(limits=LIMITS, warm=False),
    "unobserved": agentbox.Policy(limits=LIMITS, observe={"enabled": False}),
    "gvisor": at_level("gvisor", limits=LIMITS),
}
TOO_LARGE = [
    "bytearray(300 << 20)",
    "[0] * 10**8",
    "'x' * (1 << 29)",
    "grown = bytearray(1 << 20); grown *= 300",
    "small = bytearray(1000); small *= 300_000",
    "concurrent.futures.ThreadPoolExecutor().submit(bytearray, 300 << 20).result()",
]
# It is slow enough for a watchdog to keep up, and so that the order of the kills does not depend on the load.
GROW = """
def grow(mebibytes):
    import time
    held = []
    for _ in range(mebibytes // 4):
        held.append(b'x' * (4 << 20))
        time.sleep(0.004)
    time.sleep(5)
"""
WORKERS = {
    "subprocess": (
        f"subprocess.run([sys.executable, '-c', {GROW!r} + 'grow(200)'], check=True)",
        "CalledProcessError",
    ),
    "executor": ("concurrent.futures.ProcessPoolExecutor(1).submit(grow, 200).result()", "BrokenProcessPool"),
    "map": ("with multiprocessing.Pool(1) as pool: pool.map(grow, [200])", "ProcessError"),
    "imap": ("with multiprocessing.Pool(1) as pool: list(pool.imap(grow, [200]))", "ProcessError"),
}


def limits_in(result):
    return [each.target for each in result.violations if each.kind == "limit"]


@pytest.fixture(scope="module")
def small_box():
    with agentbox.Sandbox(POLICIES["warm"], spare_cells=0) as box:
        yield box


@pytest.fixture
def holding(small_box):
    """A session whose interpreter has over half of the memory, so that it is always the largest process."""
    with small_box.session() as session:
        session.run(f"import concurrent.futures, multiprocessing, subprocess, sys\n{GROW}").check()
        session.run("kept = b'x' * (150 << 20)").check()
        yield session


def assert_kept(session):
    after = session.run("len(kept) >> 20")
    assert (after.value, after.state_lost, limits_in(after)) == ("150", False, [])


@pytest.mark.parametrize(
    "kind", [pytest.param("warm", marks=pytest.mark.guest), "cold", "unobserved", "gvisor"]
)
def test_one_allocation_that_cannot_fit_raises_in_the_interpreter_and_not_in_its_programs(kind):
    with agentbox.Sandbox(POLICIES[kind], spare_cells=0) as box, box.session() as session:
        session.run("import concurrent.futures, mmap, os, subprocess, sys; x = 42").check()
        for source in TOO_LARGE:
            result = session.run(source)
            assert (result.outcome, result.error.name, result.state_lost) == ("exited", "MemoryError", False)
            assert limits_in(result) == (["limits.memory"] if kind in ("warm", "cold") else [])
        after = session.run("""
untouched = subprocess.run([sys.executable, '-c', 'bytes(1 << 30)'])
reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
with open('/tmp/sparse', 'w+b') as file:
    file.truncate(1 << 30)
    mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE)
x, untouched.returncode, len(bytearray(100 << 20)) >> 20, [name for name in os.environ if 'ALLOCATIONS' in name]
""")
        assert (after.value, limits_in(after)) == ("(42, 0, 100, [])", []), after.stderr
        assert limits_in(session.close()) == []


def test_numpy_and_pandas_raise_and_their_other_reservations_work(session):
    session.run(
        "import numpy as np, pandas as pd, pyarrow as pa; table = pd.DataFrame({'a': range(9000)})"
    ).check()
    for source in "np.ones((10_000, 10_000))", "table.merge(table, how='cross')":
        result = session.run(source)
        assert ("MemoryError" in result.error.name, limits_in(result)) == (True, ["limits.memory"])
    after = session.run("""
import mmap, threading
barrier = threading.Barrier(31)
for _ in range(30): threading.Thread(target=lambda: (bytearray(1000), barrier.wait())).start()
barrier.wait()
with open('/tmp/sparse', 'w+b') as file:
    file.truncate(4096)
    mmap.mmap(file.fileno(), 0).resize(1 << 30)
int((np.ones((500, 500)) @ np.ones((500, 500))).max()), pa.array(range(10**5)).nbytes
""")
    assert (after.value, limits_in(after)) == ("(500, 800000)", []), after.stderr


def test_a_fork_and_a_rolled_back_interpreter_raise_too(holding):
    holding.rollback(holding.checkpoint())
    for source in (
        "bytearray(300 << 20)",
        "with multiprocessing.Pool(1) as p: p.apply(bytearray, [300 << 20])",
    ):
        assert holding.run(source).error.name == "MemoryError"
    assert_kept(holding)


@pytest.mark.parametrize(
    "kind", [pytest.param("subprocess", marks=pytest.mark.guest), "executor", "map", "imap"]
)
def test_a_worker_is_killed_before_the_interpreter(holding, kind):
    source, error = WORKERS[kind]
    result = holding.run(source)
    assert (result.outcome, result.exit_code, result.state_lost) == ("exited", 1, False)
    assert (result.error.name, limits_in(result)) == (error, ["limits.memory"])
    assert_kept(holding)


def test_a_command_is_killed_before_the_interpreter_and_its_checkpoint(holding):
    mark = holding.checkpoint()
    command = ["python3", "-c", GROW + "grow(200)"]
    for result in holding.exec(command), holding.shell(shlex.join(command)):
        assert (result.outcome, limits_in(result)) == ("out_of_memory", ["limits.memory"])
        assert_kept(holding)
    holding.rollback(mark)
    assert_kept(holding)
    assert limits_in(holding.close()) == []


def test_memory_that_outlives_each_killed_process_is_still_taken_back(holding):
    # Each process shares its memory with the next, so killing them one by one would take a long time.
    source = """
        #define _GNU_SOURCE
        #include <sched.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        char stacks[40][16384], *volatile block;
        int next(void *left) {
            if (left) clone(next, stacks[(long)left], CLONE_VM, (char *)left - 1);
            else memset(block = malloc(150 << 20), 1, 150 << 20);
            return sleep(SECONDS);
        }
        int main() { next((void *)39); return 0; }
    """
    holding.write_file("shared.c", source)
    holding.exec(["gcc", f"-DSECONDS={2 * PATIENCE}", "-o", "shared", "shared.c"]).check()
    result = holding.shell(
        "./shared; while grep -qs shared /proc/[0-9]*/comm; do sleep 0.05; done; echo gone"
    )
    assert limits_in(result) == ["limits.memory"]  # And no timeout.
    # The kernel kills them all at once. The watchdog gives up on single kills, and ends the whole step.
    assert result.stdout == ("" if result.enforced.limits == "rlimit" else "gone\n")


def test_starting_programs_does_not_count_the_interpreters_memory_twice(holding):
    result = holding.run("{subprocess.run(['true']).returncode for _ in range(100)}")
    assert (result.value, limits_in(result)) == ("{0}", [])


@pytest.mark.cgroups
def test_a_refused_allocation_names_the_quota_that_set_the_limit():
    policy = agentbox.Policy(tenants={"*": {"memory": "200MiB", "cpus": None, "processes": None}})
    with agentbox.Sandbox(policy, spare_cells=0) as box, box.session(tenant="a") as session:
        result = session.run("bytearray(300 << 20)")
        assert (result.error.name, limits_in(result)) == ("MemoryError", ["tenants.memory"])


def test_a_timeout_names_the_memory_if_it_waited_for_a_killed_worker(holding):
    source = "(worker := multiprocessing.Process(target=grow, args=[200])).start(); grow(0)"
    result = holding.run(source, timeout=1.5)
    assert (result.outcome, sorted(limits_in(result))) == ("timeout", ["limits.memory", "limits.timeout"])
    assert_kept(holding)


@pytest.mark.guest
def test_an_interpreter_that_grows_is_killed_and_small_processes_are_not(holding):
    mark = holding.checkpoint()
    server = holding.spawn(["cat"])
    result = holding.run("grow(200)")
    assert (result.outcome, result.state_lost, limits_in(result)) == (
        "out_of_memory",
        True,
        ["limits.memory"],
    )
    server.write("alive\n")
    assert server.readline() == b"alive\n"
    holding.rollback(mark)
    assert_kept(holding)


@pytest.mark.cgroups
def test_some_process_always_has_the_highest_score_and_no_program_can_lower_its_own(holding):
    def score():
        return holding.run("int(open('/proc/self/oom_score_adj').read())").value

    assert score() == "1000"
    holding.run("child = subprocess.Popen(['sleep', '100'])").check()
    eventually(lambda: score() == "200")
    assert holding.run("int(open(f'/proc/{child.pid}/oom_score_adj').read())").value == "1000"
    assert holding.run("open('/proc/self/oom_score_adj', 'w')").error.name == "OSError"
    holding.run("child.kill(); child.wait()")
    eventually(lambda: score() == "1000")


def test_a_session_that_ends_for_another_reason_does_not_name_an_earlier_kill():
    policy = agentbox.Policy(isolation="process", limits=LIMITS | {"memory": "64MiB", "disk": "1MiB"})
    with agentbox.Sandbox(policy, spare_cells=0) as box, box.session() as session:
        assert session.run(GROW + "grow(100)").outcome == "out_of_memory"
        session.exec(["sh", "-c", "for n in 1 2 3; do head -c 900K /dev/zero > $n; done; sleep 5"])
        assert limits_in(session.close()) == ["limits.disk"]
