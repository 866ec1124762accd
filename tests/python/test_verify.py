"""agentbox verify: it passes here, and each probe fails where its defence is absent."""

import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest
from support import PATIENCE, REPOSITORY, command

import agentbox

GROUPS = {
    "host_isolation",
    "egress",
    "ephemerality",
    "limits",
    "separation",
    "scenarios",
    "container",
    "detection",
}

# A badly kept host, in new namespaces. Each file that a probe looks for is a stand-in of the test's own.
CARELESS_HOST = """
mount -t tmpfs none /run; mount -t tmpfs none /sys; mount -t tmpfs none /dev/shm
mkdir -p /run/home /run/work /run/tmp /run/input/.ssh /run/secrets/kubernetes.io/serviceaccount /sys/fs/cgroup /sys/kernel
touch /run/secrets/kubernetes.io/serviceaccount/token /sys/fs/cgroup/cgroup.procs /sys/kernel/uevent_helper /run/stand-in
echo 'nameserver 198.51.100.7' > /run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf
for file in /etc/shadow /etc/gshadow /proc/sys/kernel/core_pattern /proc/sys/kernel/modprobe /proc/sysrq-trigger \
            $($1 -c 'import os; print(os.__file__)'); do
    test ! -e $file || { copy=$(mktemp -p /run); test ${file##*.} != py || cat $file > $copy; mount --bind $copy $file; }
done
$1 -c 'import socket; socket.socket(socket.AF_UNIX).bind("/run/docker.sock")'
echo 'filesystem.read = ["/run/input"]' > /run/policy.toml
ulimit -Hc unlimited; ulimit -Sc 0; cd /run/work
env HOME=/run/home TMPDIR=/run/tmp PYTHONPATH=$2/src/tools/verify HOST_SECRET=1 \
    setsid --ctty --wait $2/build/tests/cpp/unconfined_probes $1 $2/src/tools/verify/probes /run/policy.toml
"""


def unless_passed(probes):
    return {probe["name"]: probe["detail"] for probe in probes if probe["status"] != "passed"}


def test_the_default_policy_passes_every_probe_and_leaves_nothing(tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t")
    ran = command("verify", "--json", env=os.environ | {"TMPDIR": str(temporary)})
    found = json.loads(ran.stdout)
    assert (ran.returncode, found["ok"], unless_passed(found["probes"])) == (0, True, {})
    assert len({probe["name"] for probe in found["probes"]}) == len(found["probes"]) >= 60
    assert {probe["group"] for probe in found["probes"]} == GROUPS
    versions = {each["name"]: each for each in found["components"]}
    assert versions["kernel"]["version"] == os.uname().release
    assert ("GNU bash" in versions["bash"]["version"], versions["bash"]["age_days"] > 0) == (True, True)
    assert not os.listdir(temporary)


@pytest.mark.cgroups
def test_the_strict_preset_passes():
    found = agentbox.verify(agentbox.Policy(preset="strict"))
    assert not unless_passed(map(vars, found.probes))
    assert str(found).endswith(
        f"0 failed, 0 skipped, at the container level with {found.enforced.limits} limits\n"
    )


def test_a_careless_policy_fails_the_gate(tmp_path):
    (tmp_path / "project<&>/.aws").mkdir(parents=True)
    flags = ["--set", "limits.memory=none", "--set", "observe.enabled=false", "--set", "warm=false"]
    ran = command("verify", "--junit", "--read", f"{tmp_path}:/data", *flags)
    suite = ElementTree.fromstring(ran.stdout).find("testsuite")
    failed = {
        case.get("name"): case[0].get("message")
        for case in suite.iter("testcase")
        if case.find("failure") is not None
    }
    assert (ran.returncode, suite.get("failures")) == (1, "6")
    assert {name for name in failed if not name.endswith("_is_reported")} == {
        "memory",
        "credentials_in_inputs",
    }
    assert "/data/project<&>/.aws" in failed["credentials_in_inputs"]


@pytest.mark.root
def test_each_probe_fails_where_its_defence_is_absent():
    namespaces = ["unshare", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    controller, terminal = os.openpty()
    script = [*namespaces, "sh", "-ec", CARELESS_HOST, "sh", sys.executable, REPOSITORY]
    output = subprocess.check_output(script, stdin=terminal, timeout=4 * PATIENCE)
    os.close(controller)
    os.close(terminal)
    probes = json.loads(output)["probes"]
    assert len(probes) >= 60
    assert "grants" in {each["group"] for each in probes}
    refused = [each for each in probes if each["status"] != "failed" or "could not tell" in each["detail"]]
    assert [each for each in refused if not each["detail"].startswith("open: the policy grants")] == []
