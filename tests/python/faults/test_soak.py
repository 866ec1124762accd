import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from leftovers import cell_folders_of, loop_devices_of, storage_in_use
from support import REPOSITORY, command, eventually
from workload import KINDS, MIX, POLICY, any_call, policy_for

import agentbox


@pytest.mark.cgroups
@pytest.mark.alone
def test_a_short_soak_leaves_nothing():
    ran = subprocess.run([REPOSITORY / "scripts/soak", "1000"], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    calls = json.loads(ran.stdout)["calls"]
    assert (sum(calls.values()), len(calls)) == (1000, sum(map(len, MIX.values())))


@pytest.mark.root
@pytest.mark.parametrize(
    ("storage", "enforced", "in_use"),
    [("disk", "exact", loop_devices_of), ("folder", "unlimited", cell_folders_of)],
)
def test_storage_is_seen_until_it_is_given_back(storage, enforced, in_use, store):
    """Otherwise the soak and the kill tests could not find it left."""
    with agentbox.Sandbox(policy_for(storage)) as box, box.session() as session:
        assert session.exec(["true"]).enforced.disk == enforced
        assert in_use(store)
    eventually(lambda: not storage_in_use(store))


@pytest.mark.cgroups
def test_each_result_is_its_own(tmp_path):
    """In this process and with a log, so that scripts/sanitize sees all of the library's threads at work."""
    log = tmp_path / "audit.jsonl"
    with agentbox.Sandbox(agentbox.Policy(**POLICY), audit_log=log) as box, ThreadPoolExecutor(8) as pool:
        kinds = set(pool.map(lambda seed: any_call({"memory": box}, random.Random(seed)), range(400)))
    assert len(kinds) == len(KINDS)
    assert command("audit", "verify", log).returncode == 0
