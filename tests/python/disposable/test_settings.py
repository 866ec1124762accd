"""Settings of the whole machine, and groups outside our own."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import after, diagnose, run_on
from support import COMMAND, count_inotify_watches

pytestmark = [pytest.mark.guest, pytest.mark.root]


@contextlib.contextmanager
def sysctl(name, value):
    setting = Path("/proc/sys", name.replace(".", "/"))
    before = setting.read_text()
    setting.write_text(str(value))
    try:
        yield
    finally:
        setting.write_text(before)


@pytest.mark.parametrize("name", ["user.max_user_namespaces", "kernel.unprivileged_userns_clone"])
def test_user_namespaces_that_are_turned_off_are_named_with_their_fix(name):
    with sysctl(name, 0):
        check = diagnose([])["container"]
    assert check["status"] == "failed"
    assert f"sudo sysctl -w {name}=" in check["fix"]


@pytest.mark.parametrize(
    ("name", "most", "is_watched_at_first"),
    [("max_user_instances", 0, False), ("max_user_watches", 1, False), ("max_user_watches", 5, True)],
)
def test_a_large_workspace_reports_its_changes_when_inotify_is_refused(box, name, most, is_watched_at_first):
    with sysctl(f"fs.inotify.{name}", most), box.session() as session:

        def changed_by(script):
            return sorted(session.exec(["sh", "-c", script]).check().files)

        changed_by("mkdir others; cd others; seq 1200 | xargs touch")
        assert changed_by("echo > others/1") == ["others/1"]
        assert bool(count_inotify_watches()) == is_watched_at_first
        changed_by("mkdir a b c d e f")
        assert changed_by("for each in ?; do echo > $each/x; done") == [f"{each}/x" for each in "abcdef"]
        assert count_inotify_watches() == 0


def test_the_process_level_is_refused_where_landlock_is_too_old(box):
    can_scope = box.exec(["true"]).enforced.landlock >= 6
    check = diagnose([])["process"]
    assert (check["status"], "Linux 6.12" in check["fix"]) == (
        ("ok", False) if can_scope else ("failed", True)
    )


@pytest.fixture
def container(tmp_path):
    """A writable group that is the root of a cgroup namespace, as in a container."""
    group = Path("/sys/fs/cgroup", tmp_path.name)
    group.mkdir()
    enter = ["sh", "-ec", f'echo 0 > {group}/cgroup.procs; exec "$@"', "sh", "env", "-u", "AGENTBOX_CGROUP"]
    return [*enter, "unshare", "--cgroup", *after("umount /sys/fs/cgroup; mount -t cgroup2 x /sys/fs/cgroup")]


def test_a_program_alone_in_its_group_is_moved_only_if_it_asks(container):
    host = """
import agentbox
for keys in {}, {"move_to_leaf": True}, {"move_to_leaf": True}:
    with agentbox.Sandbox(agentbox.Policy(limits=keys)) as box:
        print(box.run("").enforced.limits, open("/proc/self/cgroup").read(), end="")
"""
    ran = run_on(container, sys.executable, "-c", host)
    assert ran.stdout == "rlimit 0::/\n" + "cgroup-v2 0::/agentbox-host\n" * 2, ran.stderr
    assert "limits.move_to_leaf" in ran.stderr


def test_a_program_with_company_is_not_moved(container):
    with subprocess.Popen(
        [*container, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        ran = run_on(container, COMMAND, "exec", "--set", "limits.move_to_leaf=true", "--", "true")
    assert ran.returncode == 125
    assert f"process {other.pid} is in" in ran.stderr
