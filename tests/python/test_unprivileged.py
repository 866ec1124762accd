"""A host with no root and no cgroup, where rlimits and the watchdog hold the limits."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.root

ORDINARY_USER = 54321


@pytest.fixture(scope="module")
def as_ordinary_user():
    """Runs a module of a copy of the project, since that user may not be able to enter the checkout."""
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        subprocess.run(
            ["cp", "-a", sys.prefix, REPOSITORY / "tests", REPOSITORY / "pyproject.toml", copy], check=True
        )
        copy.chmod(0o755)

        def run(*arguments):
            return subprocess.run(
                [copy / Path(sys.prefix).name / "bin/python", *arguments],
                cwd=copy,
                env={name: os.environ[name] for name in ("PATH", "AGENTBOX_TEST_PRIVATE_NETWORK")}
                | {"AGENTBOX_TEST_EXPECT_LIMITS": "rlimit", "HOME": "/nonexistent"},
                user=ORDINARY_USER,
                group=ORDINARY_USER,
                extra_groups=[],
                capture_output=True,
                text=True,
                check=False,
            )

        yield run


SLOW_REPEATS = "(Go and ordinary:) or (test_the_process_level and plain)"


@pytest.mark.parametrize(
    "chosen",
    [f"not ({SLOW_REPEATS})", pytest.param("test_the_process_level and plain", marks=pytest.mark.slowest)],
    ids=["most", "the plain process level"],
)
def test_the_walls_and_limits_hold(as_ordinary_user, chosen):
    files = [
        f"tests/python/test_{name}.py"
        for name in (
            "boundary",
            "limits",
            "inputs",
            "cases",
            "process_level",
            "overlay",
            "interpreter",
            "late_folders",
        )
    ]
    ran = as_ordinary_user("-m", "pytest", "-q", "-m", "not root and not cgroups", "-k", chosen, *files)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "skipped" not in ran.stdout


def test_the_watchdog_spares_the_interpreter_and_names_the_step(as_ordinary_user):
    files = ["tests/python/test_session_memory.py", "tests/python/test_step_limits.py"]
    chosen = "killed_before or that_grows or twice or taken_back or processes_are_named"
    ran = as_ordinary_user("-m", "pytest", "-q", "-k", chosen, *files)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_it_warns_once_and_says_so_in_enforced(as_ordinary_user):
    script = "import agentbox\nfor _ in 1, 2: e = agentbox.Sandbox().run('').enforced\nprint(e.limits, e.unenforced)"
    ran = as_ordinary_user("-Walways::UserWarning", "-c", script)
    assert ran.stdout == "rlimit ['cpus']\n"
    assert ran.stderr.count("HostWarning: no cgroup can be used") == 1


@pytest.mark.parametrize(
    "keys", ["preset='strict'", "limits={'require_cgroups': True}", "limits={'disk_io': '1M'}"]
)
def test_a_policy_that_needs_a_cgroup_is_refused(as_ordinary_user, keys):
    ran = as_ordinary_user("-c", f"import agentbox; agentbox.Sandbox(agentbox.Policy({keys}))")
    assert "HostError" in ran.stderr
    assert "$AGENTBOX_CGROUP" in ran.stderr


def test_verify_passes(as_ordinary_user):
    ran = as_ordinary_user("-c", "import agentbox; print(agentbox.verify())")
    assert "0 failed, 0 skipped, at the container level with rlimit limits" in ran.stdout, (
        ran.stdout + ran.stderr
    )
