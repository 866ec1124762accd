"""A line may join tests/surface, but none may leave it or change, except to take more that is optional."""

import pytest
from surface import PARTS, RECORDED


@pytest.mark.parametrize("part", PARTS)
def test_the_public_surface_is_as_recorded(part):
    recorded, found = set((RECORDED / f"{part}.txt").read_text().splitlines()), set(PARTS[part]())
    assert sorted(recorded - found) == [], "programs that use these would break"
    assert sorted(found - recorded) == [], "if these are meant to be public, run tests/python/surface.py"
