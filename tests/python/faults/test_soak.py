import json
import subprocess

import pytest
from support import REPOSITORY
from workload import KINDS


@pytest.mark.cgroups
def test_a_short_soak_leaves_nothing():
    ran = subprocess.run([REPOSITORY / "scripts/soak", "1000"], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    calls = json.loads(ran.stdout)["calls"]
    assert (sum(calls.values()), len(calls)) == (1000, len(KINDS))
