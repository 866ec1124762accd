import os

import pytest

import agentbox

if not os.environ.get("AGENTBOX_TEST_OWN_PIDS"):
    pytest.exit("test_process_level.py runs these, in a pid namespace of their own", 2)


def process_box(**keys):
    try:
        return agentbox.Sandbox(agentbox.Policy(isolation="process", **keys))
    except agentbox.HostError as error:
        if "needs Landlock version 6" in str(error):
            pytest.skip("needs Landlock version 6")
        raise


@pytest.fixture(scope="session")
def make_box():
    return process_box


@pytest.fixture(scope="session")
def box():
    with process_box() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def cold_box():
    with process_box(warm=False) as sandbox:
        yield sandbox
