"""The Node package's adapters, with the real frameworks."""

import pytest
from other_languages import CURRENT_NODE, PACKAGE, run_node_tests


@pytest.mark.cgroups
@pytest.mark.parametrize(
    "file", sorted(PACKAGE.glob("test/integrations/*.test.js")), ids=lambda file: file.name
)
def test_an_adapter(file):
    run_node_tests(CURRENT_NODE, file)
