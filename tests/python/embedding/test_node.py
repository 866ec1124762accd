"""The Node package, whose tests are in bindings/node/test."""

import pytest
from other_languages import CURRENT_NODE, PACKAGE, printed_by_node, run_node_tests

FILES = sorted(file.name for file in PACKAGE.glob("test/*.test.js"))
FOR_EVERY_NODE = ("calls.test.js", "platform.test.js", "results.test.js")


@pytest.mark.cgroups
@pytest.mark.parametrize("file", FILES)
def test_the_package(file):
    run_node_tests(CURRENT_NODE, PACKAGE / "test" / file)


@pytest.mark.cgroups
@pytest.mark.parametrize(
    "file",
    [each if each in FOR_EVERY_NODE else pytest.param(each, marks=pytest.mark.slowest) for each in FILES],
)
def test_the_package_on_the_machines_own_node(file):
    run_node_tests("node", PACKAGE / "test" / file)


@pytest.mark.root
def test_a_root_session_becomes_an_image(store):
    source = """
        import { Sandbox } from "libagentbox";
        const open = (image) => new Sandbox({ preset: "task", filesystem: { image } });
        const session = await open("base").session();
        (await session.exec(["sh", "-c", "id -u >/etc/made"])).check();
        const digest = await session.snapshot("made");
        const { stdout, enforced } = await open("made").exec(["cat", "/etc/made"], { user: "ann" });
        console.log(stdout.trim(), enforced.image === digest);
    """
    assert printed_by_node(source, cwd=PACKAGE) == "0 true\n"


@pytest.mark.slowest
def test_ten_thousand_calls_leak_nothing():
    variables = {"AGENTBOX_TEST_CALLS": "10000"}
    run_node_tests(CURRENT_NODE, PACKAGE / "test/leaks.test.js", variables=variables, timeout=1200)
