"""Whichever system call fails while a cell is set up, the code starts behind every wall or not at all."""

import json
import platform
import sys
from pathlib import Path

import pytest
from hosts import run_on

pytestmark = [
    pytest.mark.root,
    pytest.mark.cgroups,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64"),
]

# A helper that is lied to could signal, mount or remove anything, so it can reach only its own /tmp and cgroups.
HARMLESS = """
    findmnt -nlo TARGET | grep -v '^/proc' | xargs -n1 mount -o remount,bind,ro
    mount -t tmpfs tmpfs /tmp
    while IFS=: read -r _ controllers path; do
        group=/sys/fs/cgroup/$controllers$path
        if [ -e $group/cgroup.procs ]; then mount --bind $group $group; mount -o remount,bind,rw $group; fi
    done </proc/self/cgroup
    cd /tmp
    "$@"
"""
CONFINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--ipc", "--uts"]
SCENARIOS = ["container", "overlay", "process", "network", "tenant", "warm", "session"]


def endings_of(scenario, stride, *calls):
    injector = [sys.executable, Path(__file__).with_name("injector.py"), scenario, str(stride), *calls]
    ran = run_on([*CONFINED, "sh", "-ec", HARMLESS, "sh"], *injector, timeout=3600)
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout)
    print(scenario, found["calls"], found["endings"])
    assert found["wrong"] == [], ran.stderr
    return found["endings"]


@pytest.mark.parametrize("stride", [53, pytest.param(1, marks=pytest.mark.slowest)])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_failed_call_never_leaves_a_wall_out(scenario, stride):
    endings = endings_of(scenario, stride)
    assert endings["refused"] and endings["started"]


def test_a_folder_that_cannot_be_searched_for_what_to_hide_is_not_shown():
    assert endings_of("overlay", 1, "getdents64", "openat2")["refused"]


def test_a_step_that_cannot_be_handed_its_code_fails_at_once():
    assert endings_of("session", 1, "write")["refused"]


def test_an_input_that_cannot_be_surveyed_is_not_shown():
    assert list(endings_of("container", 10, "statx")) == ["refused"]
