"""Calls of every kind. Each has a mark, by which its result is known to be its own."""

import asyncio
import contextlib

from task_images import sh, task

import agentbox

POLICY = {"limits": {"memory": "64MiB", "processes": 16, "disk": "4MiB", "output": "64KiB", "timeout": "2m"}}
# With a limit, root gives each cell a disk on a loop device. With none, each cell gets a folder.
DISK_LIMITS = {"disk": "32MiB", "folder": "none"}


def policy_for(storage, **keys):
    """On disk, cells are root in the image "base"."""
    if storage == "memory":
        return agentbox.Policy(**POLICY, **keys)
    return task("base", limits=POLICY["limits"] | {"disk": DISK_LIMITS[storage]}, **keys)


def python(box, mark):
    source = "import os; print(input(), os.environ['MARK'], *sorted(os.listdir()), *os.listdir('/tmp')); open('/tmp/left', 'w')"
    result = box.run(source, input=mark, env={"MARK": mark}, files={mark: ""})
    assert (result.stdout, result.files, result.ok) == (f"{mark} {mark} {mark} main.py\n", {}, True), result


def native(box, mark):
    result = box.exec(["sh", "-c", "cat >out; echo $0 >&2; exit 3", mark], input=mark)
    assert (result.stderr, result.files, result.exit_code) == (f"{mark}\n", {"out": mark.encode()}, 3), result


def timeout(box, mark):
    result = box.exec(["sh", "-c", "echo $0; sleep 100 & sleep 100", mark], timeout=0.02)
    assert result.outcome == "timeout" and result.stdout in ("", f"{mark}\n"), result


def cancellation(box, mark):
    async def give_up_on_it():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(box.aexec(["sleep", "100"]), int(mark, 16) % 20 / 1000)
            raise AssertionError("it ended by itself")

    asyncio.run(give_up_on_it())


def out_of_memory(box, mark):
    result = box.run(f"print({mark!r}); b'x' * (200 << 20)")
    assert result.outcome == "out_of_memory" and result.stdout in ("", f"{mark}\n"), result


def violation(box, mark):
    result = box.run(f"open('/usr/{mark}', 'w')")
    assert [each.target for each in result.violations if each.severity != "low"] == [f"/usr/{mark}"], result


def flood(box, mark):
    result = box.exec(["sh", "-c", "yes $0 | head -c 300000; kill -9 $$", mark])
    assert (result.truncated, result.signal, result.stdout[:999]) == (True, 9, (f"{mark}\n" * 999)[:999]), (
        result
    )


def session(box, mark):
    with box.session(tools={"mark": lambda: mark}) as opened:
        background = opened.spawn(["sleep", "100"])
        opened.run("kept = mark()").check()
        assert opened.run("kept").value == repr(mark)
        assert background.poll() is None, background.poll()


def change_state(opened, value):
    """In the interpreter, the shell and a file."""
    opened.run(f"kept = {value!r}").check()
    opened.shell(f"kept={value}; echo {value} >kept").check()


def expect_state(opened, value):
    state = [opened.run("print(kept)").check().stdout, opened.shell("echo $kept; cat *").check().stdout]
    assert state == [f"{value}\n", f"{value}\n{value}\n"], state


def rollback(box, mark):
    with box.session() as opened:
        change_state(opened, mark)
        saved = opened.checkpoint()
        change_state(opened, "later")
        opened.write_file("added", "later")
        background = opened.spawn(["sleep", "100"])
        opened.rollback(saved)
        expect_state(opened, mark)
        assert not background.wait().ok


def branch(box, mark):
    with box.session() as trunk:
        change_state(trunk, mark)
        with trunk.branch() as other:
            assert other.variables_lost == [], other.variables_lost
            expect_state(other, mark)
            change_state(other, "later")
        expect_state(trunk, mark)


def expect_half_right(grade, mark):
    assert [case.verdict for case in grade.cases] == ["passed", "wrong_answer"], grade
    assert (grade.score, grade.isolated, mark in grade.cases[1].reason) == (0.5, True, True), grade


def grade_output(box, mark):
    tests = {"inputs": ["a", "b"], "outputs": [f"a{mark}", "other"]}
    expect_half_right(box.grade(f"print(input() + {mark!r})", tests), mark)


def grade_with_tests(box, mark):
    tests = [f"assert marked('a') == 'a{mark}'", "assert marked('b') == 'other'"]
    expect_half_right(box.grade(f"def marked(text): return text + {mark!r}", tests), mark)


def change_root(opened, value):
    """Adds, changes and removes files of the image, as only root may."""
    script = f"""
        test $(id -u) = 0; mkdir /srv; yes {value} | head -c 1048576 >/srv/large; echo {value} >/root/private
        chown ann /srv/large; rm -r /opt/tree
    """
    enforced = opened.exec(["sh", "-ec", script]).check().enforced
    assert enforced.root and enforced.writable_root, enforced


def expect_root(opened, value):
    script = "cat /root/private; head -n 9999 /srv/large | uniq; stat -c '%s %U' /srv/large; find /srv /opt"
    result = opened.exec(["sh", "-ec", script]).check()
    owner = "root" if result.enforced.users_pretended else "ann"
    assert result.stdout == f"{value}\n{value}\n1048576 {owner}\n/srv\n/srv/large\n/opt\n", result


def damage_root(opened):
    sh(opened, "rm /srv/large; echo later >/root/private; touch /opt/later")


def root_session(box, mark):
    """It closes with a file still open on its disk."""
    with box.session() as opened:
        change_root(opened, mark)
        background = opened.spawn(["sh", "-c", "exec sleep 100 </srv/large"])
        expect_root(opened, mark)
        assert background.poll() is None, background.poll()


def root_rollback(box, mark):
    with box.session() as opened:
        change_root(opened, mark)
        saved = opened.checkpoint()
        damage_root(opened)
        opened.rollback(saved)
        expect_root(opened, mark)


def root_branch(box, mark):
    with box.session() as trunk:
        change_root(trunk, mark)
        with trunk.branch() as other:
            expect_root(other, mark)
            damage_root(other)
        expect_root(trunk, mark)


KINDS = {
    python: 37,
    native: 27,
    violation: 6,
    timeout: 4,
    cancellation: 5,
    flood: 2,
    session: 2,
    out_of_memory: 1,
    rollback: 2,
    branch: 2,
    grade_output: 2,
    grade_with_tests: 2,
}
ROOT_KINDS = {native: 1, root_session: 1, root_rollback: 1, root_branch: 1}
MIX = {"memory": KINDS, "disk": ROOT_KINDS, "folder": ROOT_KINDS}


def any_call(boxes, chance):
    """`boxes` has a Sandbox for some of the storages in MIX. Returns the kind of the call."""
    weights = {(storage, kind): weight for storage in boxes for kind, weight in MIX[storage].items()}
    [(storage, kind)] = chance.choices(list(weights), list(weights.values()))
    kind(boxes[storage], f"{chance.getrandbits(64):016x}")
    return kind.__name__ if storage == "memory" else f"{kind.__name__} ({storage})"
