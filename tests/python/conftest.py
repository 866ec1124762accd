import os
import shlex
import signal
import sys

import pytest
from support import IS_ROOT, PYTHONS, children_of, command_line, enter_private_network, in_private_network

import agentbox

pytest.register_assert_rewrite("cases")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # A script's "&" ignores SIGINT, and the programs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        enter_private_network()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Each worker gets a network of its own, since the tests' servers have fixed ports."""
    for spec in specs:
        spec.python = shlex.join([*in_private_network(), sys.executable])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a test that could not run has not passed."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def box():
    with agentbox.Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def cold_box():
    with agentbox.Sandbox(agentbox.Policy(warm=False)) as sandbox:
        yield sandbox


@pytest.fixture(params=["warm", "cold"])
def either_box(request):
    return request.getfixturevalue("box" if request.param == "warm" else "cold_box")


@pytest.fixture(scope="module", params=PYTHONS)
def warm_and_cold(request):
    python = PYTHONS[request.param]
    with (
        agentbox.Sandbox(python=python) as warm,
        agentbox.Sandbox(agentbox.Policy(warm=False), python=python) as cold,
    ):
        yield warm, cold


@pytest.fixture
def session(box):
    with box.session() as opened:
        yield opened


def has_cgroups(box):
    return box.exec(["true"]).enforced.limits != "rlimit"


@pytest.fixture(autouse=True)
def host_has_what_the_test_needs(request):
    if request.node.get_closest_marker("root") and not IS_ROOT:
        pytest.skip("needs root")
    if request.node.get_closest_marker("cgroups") and not has_cgroups(request.getfixturevalue("box")):
        pytest.skip("needs a cgroup")


@pytest.fixture(scope="module")
def running_world(tmp_path_factory):
    from servers import World

    with World(tmp_path_factory.mktemp("world")).running() as running:
        yield running


@pytest.fixture
def world(running_world):
    running_world.reset()
    return running_world


@pytest.fixture
def proxies():
    """Lists the proxies that began during the test. The adapters keep the Sandboxes of earlier tests."""
    earlier = set(children_of(os.getpid()))
    return lambda: [
        pid for pid in set(children_of(os.getpid())) - earlier if command_line(pid) == ["agentbox-proxy"]
    ]


@pytest.fixture(scope="session")
def busybox_root(tmp_path_factory):
    from task_images import write_busybox_root

    write_busybox_root(path := tmp_path_factory.mktemp("busybox") / "root.tar")
    return path


@pytest.fixture
def store(busybox_root, tmp_path_factory, monkeypatch):
    """An image store of the test's own, which has the image "base"."""
    cache = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("AGENTBOX_CACHE", str(cache))
    agentbox.import_image(busybox_root, "base")
    return cache


@pytest.fixture
def out_of_reach(tmp_path, monkeypatch):
    from cases import things_out_of_reach

    with things_out_of_reach(tmp_path, monkeypatch) as variables:
        yield variables
