"""The Node package, whose tests are in bindings/node/test."""

import pytest
from other_languages import CURRENT_NODE, NODES, PACKAGE, run_node_tests


@pytest.mark.cgroups
@pytest.mark.parametrize("file", sorted(PACKAGE.glob("test/*.test.js")), ids=lambda file: file.name)
@pytest.mark.parametrize("node", NODES)
def test_the_package(node, file):
    run_node_tests(node, file)


@pytest.mark.slowest
def test_ten_thousand_calls_leak_nothing():
    run_node_tests(CURRENT_NODE, PACKAGE / "test/leaks.test.js", variables={"AGENTBOX_TEST_CALLS": "10000"})
