"""A line may join tests/surface, but none may leave it or change, except to take more that is optional."""

import re

import pytest
from support import REPOSITORY
from surface import PARTS, RECORDED


@pytest.mark.parametrize("part", PARTS)
def test_the_public_surface_is_as_recorded(part):
    recorded, found = set((RECORDED / f"{part}.txt").read_text().splitlines()), set(PARTS[part]())
    assert sorted(recorded - found) == [], "programs that use these would break"
    assert sorted(found - recorded) == [], "if these are meant to be public, run tests/python/surface.py"


def test_each_documented_type_of_record_is_recorded():
    table = (REPOSITORY / "docs/audit.md").read_text().partition("| `type` | Has |")[2].partition("\n\n")[0]
    documented = {
        name for row in re.findall(r"^\| (.*?) \|", table, re.M) for name in re.findall(r"`(\w+)`", row)
    }
    assert documented == set(re.findall(r"^record (\w+)", (RECORDED / "json.txt").read_text(), re.M))
