"""A limit is among the violations of the step that hit it, and of no other."""

import shlex

import pytest
from servers import TAP, program_of

import agentbox

FILL = "open('big', 'wb').write(bytes(8 << 20))"


def limits_in(result):
    return [each.target for each in result.violations if each.kind == "limit"]


@pytest.fixture(scope="module")
def tight_box():
    limits = {"disk": "4MiB", "processes": 16, "open_files": 64, "output": "1KiB"}
    with agentbox.Sandbox(agentbox.Policy(limits=limits), spare_cells=0) as box:
        yield box


@pytest.fixture
def tight(tight_box):
    with tight_box.session() as session:
        yield session
        assert limits_in(session.close()) == []


@pytest.fixture(params=["run", "exec", "shell"])
def step(request, tight):
    """Runs Python source as one kind of step, and returns the limits that it names."""
    ways = {
        "run": tight.run,
        "exec": lambda source: tight.exec(["python3", "-c", source]),
        "shell": lambda source: tight.shell(shlex.join(["python3", "-c", source])),
    }
    return lambda source: limits_in(ways[request.param](source))


def assert_idle_steps_name_nothing(session):
    for result in (
        session.run("1"),
        session.exec(["true"]),
        session.shell("echo >/dev/null; echo >/dev/stderr"),
    ):
        assert (result.ok, limits_in(result)) == (True, [])


def test_a_full_disk_is_named_by_the_steps_that_write(tight, step):
    tight.write_file("small", "x")
    assert step(FILL) == ["limits.disk"]
    assert_idle_steps_name_nothing(tight)
    assert (
        step("import os; open('small', 'r+').read(); os.rename('small', 'other'); os.mkdir('folder')") == []
    )
    assert step("open('more', 'wb').write(bytes(1 << 20))") == ["limits.disk"]
    assert step("import os\ntry: open('more', 'wb').write(bytes(1 << 20))\nfinally: os.remove('more')") == [
        "limits.disk"
    ]
    assert step("open('big', 'w').write('emptied')") == []
    assert step(FILL) == ["limits.disk"]
    assert step("import os; os.remove('big'); open('new', 'w').write('x')") == []


def test_running_out_of_inodes_is_named_by_the_steps_that_add_one(tight):
    tight.shell("true").check()
    assert limits_in(tight.run("import os\nfor n in range(5000): os.mkdir(f'/tmp/{n}')")) == ["limits.disk"]
    assert limits_in(tight.run("1")) == []
    assert limits_in(tight.exec(["mkdir", "another"])) == ["limits.disk"]
    assert limits_in(tight.exec(["rmdir", "/tmp/0"])) == []


def test_a_disk_that_fills_between_steps_is_the_sessions(tight_box):
    with tight_box.session() as session:
        script = "mkfifo go done; (read line < go; head -c 8M /dev/zero; exec 3> done) > big 2>&- &"
        session.exec(["sh", "-c", script]).check()
        session.exec(["sh", "-c", "echo > go"])
        session.exec(["cat", "done"]).check()
        assert_idle_steps_name_nothing(session)
        assert limits_in(session.exec(["rm", "big"])) == []
        assert limits_in(session.close()) == ["limits.disk"]


@pytest.mark.guest
def test_processes_are_named_by_the_steps_that_are_refused_one(tight):
    start = "for _ in range(30): children.append(subprocess.Popen(['sleep', '100']))"
    first = tight.run("import subprocess; children = []").check()
    for _ in range(1 if first.enforced.limits == "rlimit" else 2):  # Only a cgroup counts each refusal.
        assert limits_in(tight.run(start)) == ["limits.processes"]
        assert limits_in(tight.run("1")) == []
    assert limits_in(tight.exec(["true"])) == ["limits.processes"]
    assert limits_in(tight.run("for child in children: child.kill(); child.wait()")) == []
    assert_idle_steps_name_nothing(tight)


def test_open_files_are_named_by_the_step_that_opens_them_and_not_the_one_that_closes_them(tight):
    use_up = """
import os
files = []
try:
    for _ in range(100): files.append(os.open('/dev/null', os.O_RDONLY))
finally:
    for _ in range(8): os.close(files.pop(0))
"""
    for _ in range(2):
        assert limits_in(tight.run(use_up)) == ["limits.open_files"]
        assert_idle_steps_name_nothing(tight)
        assert limits_in(tight.run("for each in files: os.close(each)").check()) == []


def test_limits_that_leave_nothing_behind_are_named_each_time(tight, step):
    for _ in range(2):
        assert step("print('x' * 2000)") == ["limits.output"]
        assert step(
            "def use_up():\n [open('/dev/null') for _ in range(100)]\ntry: use_up()\nexcept OSError: pass"
        ) == ["limits.open_files"]
        assert_idle_steps_name_nothing(tight)


@pytest.mark.parametrize("key", ["upload", "download"])
def test_a_limit_of_the_network_is_named_by_the_steps_that_ask(world, key):
    with world.sandbox(f"api.test:{TAP}", network={key: 4}) as box, box.session() as session:
        session.run(program_of("")).check()
        for _ in range(2):
            assert limits_in(session.run(f"ask('https://api.test:{TAP}', 'POST', bytes(100))")) == [
                f"network.{key}"
            ]
            assert_idle_steps_name_nothing(session)
        assert limits_in(session.close()) == []
