"""The same cells in a real ipykernel and in a session."""

from pathlib import Path

import notebook_runs
import pytest
from support import PYTHONS, alarms

import agentbox

NOTEBOOKS = {
    path.stem: path.read_text().split("\n----\n") for path in Path(__file__).with_name("notebooks").iterdir()
}

# Leaves every package where it is found but IPython.
HIDE_IPYTHON = """
import os, sys
os.mkdir("/tmp/packages")
for folder in [each for each in sys.path if os.path.isdir(f"{each}/IPython")]:
    sys.path[sys.path.index(folder)] = "/tmp/packages"
    for name in set(os.listdir(folder)) - {"IPython"}:
        os.symlink(f"{folder}/{name}", f"/tmp/packages/{name}")
"""


@pytest.fixture(scope="module")
def in_jupyter(tmp_path_factory):
    shown = {}
    for name, cells in NOTEBOOKS.items():
        with notebook_runs.jupyter(tmp_path_factory.mktemp(name), tmp_path_factory.mktemp("home")) as kernel:
            shown[name] = [kernel.run(cell) for cell in cells]
    return shown


def test_there_are_enough_cells_of_each_kind(in_jupyter):
    everything = [each for notebook in in_jupyter.values() for each in notebook]
    assert len(everything) >= 150
    for part in ("stdout", "stderr", "value", "displays", "error"):
        assert sum(bool(getattr(each, part)) for each in everything) >= 5, part


@pytest.mark.parametrize(
    ("name", "python", "has_ipython"),
    [
        *((name, "own", has_ipython) for name in NOTEBOOKS for has_ipython in (True, False)),
        *(("python", python, False) for python in PYTHONS if python != "own"),
    ],
)
def test_each_cell_shows_what_it_does_in_jupyter(in_jupyter, name, python, has_ipython):
    with (
        agentbox.Sandbox(agentbox.Policy(preset="large"), python=PYTHONS[python]) as box,
        box.session() as session,
    ):
        if not has_ipython:
            session.run(HIDE_IPYTHON).check()
        for cell, expected in zip(NOTEBOOKS[name], in_jupyter[name], strict=True):
            shown = notebook_runs.in_session(session, cell)
            if python != "own" and shown.error and expected.error:  # Each version words its errors anew.
                shown.error = shown.error[0], expected.error[1]
            assert shown == expected, cell
        assert session.run("import IPython; hasattr(IPython, 'embed')").value == str(has_ipython)
        assert alarms(session.close()) == []
