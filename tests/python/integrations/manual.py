"""The snippets of docs/reference/integrations.md."""

import re

from support import REPOSITORY


def snippets(heading, language="python"):
    page = (REPOSITORY / "docs/reference/integrations.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def run_snippet(heading, index=0, **given):
    """Returns its variables."""
    exec(snippets(heading)[index], given)
    return given


def claimed_count(suite):
    """The checks of an upstream suite that the page says pass, and how many there are."""
    page = (REPOSITORY / "docs/reference/integrations.md").read_text()
    return tuple(map(int, re.search(rf"`{suite}`: (\d+) of (\d+) pass", page).groups()))
