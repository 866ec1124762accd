"""isolation = "process". Its cells are ended by a signal to all that they can reach, so the tests run in a pid
namespace of their own, where that is harmless even if the wall is broken."""

import sys

import pytest
from hosts import DOCKERS_FILTER, READ_ONLY_CGROUPS, run_on
from support import IS_ROOT, REPOSITORY

OWN_PIDS = ["unshare", *([] if IS_ROOT else ["--map-current-user"]), "--pid", "--fork", "--mount-proc"]
INSIDE = ["sh", "-c", '"$@"; exit $?', "sh", "env", "AGENTBOX_TEST_OWN_PIDS=1"]  # The shell reaps orphans.


@pytest.mark.parametrize(
    "host", [[], [*DOCKERS_FILTER, "env", "AGENTBOX_TEST_NO_NAMESPACES=1"]], ids=["plain", "like docker"]
)
def test_the_process_level(host):
    no_cgroups = READ_ONLY_CGROUPS if host and IS_ROOT else []
    tests = REPOSITORY / "tests/python/own_pids"
    ran = run_on(
        OWN_PIDS + no_cgroups + INSIDE + host,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        tests,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    if "skipped" in ran.stdout:
        pytest.skip("needs Landlock version 6")
