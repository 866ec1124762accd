import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REPOSITORY, command
from workload import KINDS, POLICY, any_call

import agentbox


@pytest.mark.cgroups
@pytest.mark.alone
def test_a_short_soak_leaves_nothing():
    ran = subprocess.run([REPOSITORY / "scripts/soak", "1000"], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    calls = json.loads(ran.stdout)["calls"]
    assert (sum(calls.values()), len(calls)) == (1000, len(KINDS))


@pytest.mark.cgroups
def test_each_result_is_its_own(tmp_path):
    """In this process and with a log, so that scripts/sanitize sees all of the library's threads at work."""
    log = tmp_path / "audit.jsonl"
    with agentbox.Sandbox(agentbox.Policy(**POLICY), audit_log=log) as box, ThreadPoolExecutor(8) as pool:
        kinds = set(pool.map(lambda seed: any_call(box, random.Random(seed)), range(400)))
    assert len(kinds) == len(KINDS)
    assert command("audit", "verify", log).returncode == 0
