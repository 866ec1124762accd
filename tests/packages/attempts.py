"""Runs a command that may fail."""

import subprocess


def attempt(*command, **options):
    """The result's stdout has the standard error too."""
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, text=True, check=False, **merged, **options)
