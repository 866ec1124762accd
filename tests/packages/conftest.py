"""These tests fetch build tools with pip and apt, so they are outside the private network. No cell of theirs
uses a network."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[2]


@pytest.fixture
def shell(tmp_path):
    """Runs a command outside the checkout, and returns what it printed."""

    def run(*command, **variables):
        environment = os.environ | variables
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment, text=True, stdin=subprocess.DEVNULL
        )

    return run
