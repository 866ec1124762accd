"""Helpers die with their host, leave nothing behind, and come back if they are lost."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import (
    Sleeper,
    cgroups_like,
    children_of,
    command_line,
    descendants_of,
    eventually,
    groups_of_spawner,
    python_command,
    unconfined,
)

import agentbox


def new_sandbox(**options):
    before = set(children_of(os.getpid()))
    box = agentbox.Sandbox(**options)
    [spawner] = set(children_of(os.getpid())) - before
    return box, spawner


@pytest.mark.cgroups
@pytest.mark.guest
@pytest.mark.alone
def test_closing_leaves_nothing():
    box, spawner = new_sandbox()
    box.run("import time; time.sleep(50)", timeout=0.1)
    processes = [spawner, *descendants_of(spawner)]
    assert groups_of_spawner(spawner)
    box.close()
    assert not groups_of_spawner(spawner)
    assert not [pid for pid in processes if os.path.exists(f"/proc/{pid}")]


def test_a_dropped_sandbox_leaves_no_descriptor():
    host = """
        import agentbox, os
        before = os.listdir("/proc/self/fd")
        agentbox.Sandbox().run("import time; time.sleep(50)", timeout=0.1)
        print(os.listdir("/proc/self/fd") == before)
    """
    assert unconfined(host) == "True"


@pytest.mark.cgroups
@pytest.mark.guest
def test_used_cells_are_cleared_away():
    box, spawner = new_sandbox(spare_cells=0)
    with box:
        assert all(result.ok for result in box.map(["", agentbox.Job(argv=["true"])] * 10))
        eventually(lambda: len(descendants_of(spawner)) == 2)  # The templates.
        eventually(lambda: not cgroups_like(f"agentbox-cells-{spawner}-*/[0-9]*"))


@pytest.mark.cgroups
def test_a_cell_inherits_no_usage_and_no_limit_from_an_earlier_one():
    busy = "import time\nwhile time.process_time() < 0.3: pass"
    forks = (
        "import os, time\nn = 0\ntry:\n    while n < 20:\n        os.fork() or time.sleep(9)\n        n += 1\n"
        "except OSError:\n    print(n)"
    )
    with agentbox.Sandbox(agentbox.Policy(limits={"processes": 5})) as box:
        assert all(result.usage.cpu_seconds >= 0.25 for result in box.map([busy] * 4))
        later = list(box.map([forks] * 40))
    assert {result.stdout for result in later} == {"4\n"}
    assert max(result.usage.cpu_seconds for result in later) < 0.25


@pytest.mark.cgroups
@pytest.mark.guest
def test_a_cell_may_not_swap():
    box, spawner = new_sandbox(spare_cells=1)
    with box:
        files = eventually(
            lambda: (
                cgroups_like(f"agentbox-cells-{spawner}-*/[0-9]*/memory.swap.max")
                or cgroups_like(f"agentbox-cells-{spawner}-*/[0-9]*/memory.swappiness")
            )
        )
        eventually(lambda: all(Path(file).read_text() == "0\n" for file in files))


def test_spares_grow_with_a_burst_unless_their_number_is_given():
    def helpers_after_a_burst(**options):
        box, spawner = new_sandbox(policy=agentbox.Policy(warm=False), **options)
        with box:
            assert all(result.ok for result in box.map([agentbox.Job(argv=["true"])] * 100, parallel=30))
            time.sleep(1)
            return len(descendants_of(spawner))

    usual = min(len(os.sched_getaffinity(0)) + 1, 8)
    assert helpers_after_a_burst(spare_cells=usual) == 1 + 2 * usual  # Each has its init and its worker.
    assert 1 + 2 * usual < helpers_after_a_burst() <= 1 + 10 * usual


def test_cells_are_built_ahead_of_demand():
    box, spawner = new_sandbox(spare_cells=2)
    with box:
        templates, native_cells, python_cells = 2, 2, 2
        eventually(lambda: len(descendants_of(spawner)) >= templates + 2 * (native_cells + python_cells))
        assert box.run("").enforced.warm


@pytest.mark.guest
@pytest.mark.alone
def test_cells_die_with_their_host_although_its_fork_lives():
    sleeper = Sleeper()
    host = f"""
        import agentbox, os, sys
        box = agentbox.Sandbox()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        box.exec({sleeper.argv})
    """
    with subprocess.Popen(python_command(host), stdin=subprocess.PIPE) as process:
        eventually(sleeper.pids)
        [spawner] = [pid for pid in children_of(process.pid) if command_line(pid) == ["agentbox-spawner"]]
        process.kill()
        eventually(
            lambda: not sleeper.pids() and not groups_of_spawner(spawner) and not command_line(spawner)
        )


def test_a_sandbox_outlives_the_thread_that_made_it():
    with ThreadPoolExecutor(1) as thread:
        box = thread.submit(agentbox.Sandbox).result()
    with box:
        assert box.exec(["sleep", "0.2"]).ok


def test_cells_outlive_the_threads_that_asked_for_them():
    def on_a_thread_that_exits(work, *arguments):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work, *arguments).result()

    with agentbox.Sandbox(spare_cells=0) as box:
        for number in range(20):
            assert on_a_thread_that_exits(box.run, f"print({number})").stdout == f"{number}\n"
        with on_a_thread_that_exits(box.session) as session:
            process = on_a_thread_that_exits(session.spawn, ["sleep", "100"])
            on_a_thread_that_exits(session.run, "kept = 7")
            assert (session.run("kept").value, process.poll()) == ("7", None)


@pytest.mark.parametrize("generation", ["spawner", "template", "init"])
@pytest.mark.guest
@pytest.mark.alone
def test_losing_a_helper_is_an_error_and_the_next_call_works(generation):
    sleeper = Sleeper()
    box, spawner = new_sandbox(spare_cells=0)
    with box, ThreadPoolExecutor(1) as thread:
        call = thread.submit(box.exec, sleeper.argv)
        eventually(sleeper.pids)
        os.kill(
            [spawner, *descendants_of(spawner)][["spawner", "template", "init"].index(generation)],
            signal.SIGKILL,
        )
        with pytest.raises(agentbox.HostError):
            call.result()
        eventually(lambda: not sleeper.pids())
        assert box.exec(["true"]).ok
    agentbox.Sandbox().close()
    assert not groups_of_spawner(spawner)


@pytest.mark.parametrize(
    "habit",
    [
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())",
        "os.closerange(0, 3)",
        "os.umask(0o777)",
        "os.rmdir(os.getcwd())",
    ],
)
def test_the_hosts_habits_do_not_matter(habit):
    host = f"""
        import agentbox, os, signal
        report = os.dup(1)
        {habit}
        with agentbox.Sandbox() as box:
            results = box.run("print(1)"), box.run("kill -TERM $$", language="bash")
        signal.alarm(0)
        os.write(report, repr((results[0].stdout, results[1].signal)).encode())
    """
    assert unconfined(host) == repr(("1\n", 15))


def test_the_host_is_left_alone():
    host = """
        import agentbox, os
        def state():
            status = [line for line in open("/proc/self/status") if line.startswith(("SigIgn", "SigBlk", "Cap", "NoNew", "Seccomp", "Umask"))]
            handlers = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16) & 0x7FFFFFFF
            spaces = [os.readlink(f"/proc/self/ns/{name}") for name in os.listdir("/proc/self/ns")]
            files = [open(f"/proc/self/{name}").read() for name in ("cgroup", "limits", "mountinfo")]
            return status, handlers, spaces, files, os.getcwd()
        before = state()
        agentbox.run("", read="/usr/share/zoneinfo:/data").check()
        print(state() == before)
    """
    assert unconfined(host) == "True"
