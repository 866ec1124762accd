"""The Node package, whose tests are in bindings/node/test."""

import pytest
from other_languages import CURRENT_NODE, NODES, PACKAGE, printed_by_node, run_node_tests


@pytest.mark.cgroups
@pytest.mark.parametrize("file", sorted(PACKAGE.glob("test/*.test.js")), ids=lambda file: file.name)
@pytest.mark.parametrize("node", NODES)
def test_the_package(node, file):
    run_node_tests(node, file)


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
