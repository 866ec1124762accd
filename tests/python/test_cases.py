"""The programs in tests/cases, at the default level."""

import pytest
from cases import CASES, check_case

import agentbox


@pytest.mark.parametrize("case", CASES)
def test_case(case, out_of_reach):
    check_case(case, out_of_reach, agentbox.Policy(**case.get("policy", {})))
