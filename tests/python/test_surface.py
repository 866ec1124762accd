"""tests/surface makes each change to a public name deliberate. CONTRIBUTING.md says which are allowed."""

import re

import pytest
from support import REPOSITORY
from surface import PARTS, RECORDED


@pytest.mark.parametrize("part", PARTS)
def test_the_public_surface_is_as_recorded(part):
    recorded, found = set((RECORDED / f"{part}.txt").read_text().splitlines()), set(PARTS[part]())
    assert sorted(recorded - found) == [], (
        "these have changed or gone. Keep any that the last release's docs show, unless users gain and"
        " CHANGELOG.md has the upgrade step. Then run tests/python/surface.py"
    )
    assert sorted(found - recorded) == [], "if these are meant to be public, run tests/python/surface.py"


def test_each_documented_type_of_record_is_recorded():
    page = (REPOSITORY / "docs/reference/audit.md").read_text()
    table = page.partition("| `type` | Has |")[2].partition("\n\n")[0]
    documented = {
        name for row in re.findall(r"^\| (.*?) \|", table, re.M) for name in re.findall(r"`(\w+)`", row)
    }
    assert documented == set(re.findall(r"^record (\w+)", (RECORDED / "json.txt").read_text(), re.M))
