"""Limits with no set-up, from a real systemd."""

import json
import subprocess
import sys

import pytest
from hosts import diagnose, run_on
from support import COMMAND, cgroups_like, eventually

USER = 4242
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]


def test_a_user_whose_systemd_is_not_running_is_told_how_to_start_it():
    limits = diagnose(AS_USER)["limits"]
    assert limits["status"] == "weak"
    assert "systemd is not running" in limits["detail"]
    assert "loginctl enable-linger" in limits["fix"]


@pytest.fixture(scope="module")
def users_systemd():
    subprocess.run(["useradd", "--uid", str(USER), "--create-home", "tester"], check=True)
    subprocess.run(["systemctl", "start", f"user@{USER}.service"], check=True)


@pytest.mark.parametrize(("host", "manager"), [([], "/system.slice/"), (AS_USER, f"/user@{USER}.service/")])
def test_the_spawner_gets_a_scope_and_the_host_stays_put(users_systemd, host, manager):
    script = """
import agentbox, glob, json
before = open("/proc/self/cgroup").read()
with agentbox.Sandbox(agentbox.Policy(limits={"memory": "64M", "require_cgroups": True})) as box:
    result = box.run("b'x' * (200 << 20)")
    [scope] = glob.glob("/sys/fs/cgroup/**/agentbox-*.scope", recursive=True)
    stayed = open("/proc/self/cgroup").read() == before
    print(json.dumps([scope, result.outcome, result.enforced.limits, box.run("print(1)").stdout, stayed]))
"""
    ran = run_on(host, sys.executable, "-c", script)
    assert ran.returncode == 0, ran.stderr
    scope, *rest = json.loads(ran.stdout)
    assert manager in scope
    assert rest == ["out_of_memory", "cgroup-v2", "1\n", True]
    eventually(lambda: not cgroups_like("agentbox-*.scope"))


def test_the_strict_preset_works_for_a_user(users_systemd):
    ran = run_on(AS_USER, COMMAND, "run", "--preset", "strict", "-c", "print(6*7)")
    assert (ran.stdout, ran.stderr) == ("42\n", "")


@pytest.mark.parametrize(
    ("limit", "unenforced"), [([], []), (["--property=MemoryMax=200M"], ["service_limits"])]
)
def test_cells_stay_in_the_services_slice_and_get_its_limits(limit, unenforced):
    script = """
import agentbox, glob, json
with agentbox.Sandbox() as box:
    result = box.run("b'x' * (260 << 20)")
    [scope] = glob.glob("/sys/fs/cgroup/**/agentbox-*.scope", recursive=True)
    print(json.dumps([scope, result.outcome, result.enforced.unenforced]))
"""
    service = ["systemd-run", "--quiet", "--pipe", "--wait", "--slice=agents.slice", *limit]
    ran = subprocess.run([*service, sys.executable, "-c", script], capture_output=True, text=True, check=True)
    scope, outcome, said = json.loads(ran.stdout)
    assert scope.startswith("/sys/fs/cgroup/agents.slice/")
    assert (outcome, said) == ("out_of_memory" if limit else "exited", unenforced)
    assert ("not counted in this service's memory.max" in ran.stderr) == bool(limit)
    eventually(lambda: not cgroups_like("agentbox-*.scope"))
