"""Builds and runs programs that embed agentbox from C, Go and Node."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, REPOSITORY

PROGRAMS = Path(__file__).parent / "embedding/programs"
PACKAGE = REPOSITORY / "bindings/node"
# The adapters' frameworks need a newer Node than the package does.
CURRENT_NODE = shutil.which("node", path=f"{REPOSITORY}/build/node/bin:{os.environ['PATH']}")
LIBRARY_VARIABLES = {"PKG_CONFIG_PATH": f"{sys.prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{sys.prefix}/lib"}


def output_of(*command, variables=None, timeout=10 * PATIENCE, **options):
    ran = subprocess.run(
        command,
        env=os.environ | (variables or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert ran.returncode == 0, ran.stdout[-20000:] + ran.stderr[-20000:]
    return ran.stdout


def library_flags(*options):
    return shlex.split(output_of("pkg-config", *options, "agentbox", variables=LIBRARY_VARIABLES))


def build_c(source, program, *options):
    strict = ["-std=gnu99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output_of("cc", *strict, *options, source, *library_flags("--cflags", "--libs"), "-o", program)
    return program


def build_go(folder, program):
    variables = LIBRARY_VARIABLES | {"GOFLAGS": "-buildvcs=false", "GOCACHE": f"{REPOSITORY}/build/go-cache"}
    output_of("go", "vet", ".", cwd=folder, variables=variables)
    output_of("go", "build", "-o", program, ".", cwd=folder, variables=variables)
    return program


@functools.cache
def has_current_node():
    return int(output_of(CURRENT_NODE, "--print", "parseInt(process.versions.node)")) >= 24


def require_current_node():
    if not has_current_node():
        pytest.skip("needs Node 24 or later")


def printed_by_node(source, **options):
    """Runs the text of a module."""
    require_current_node()
    return output_of(CURRENT_NODE, "--input-type=module", "--eval", source, **options)


def run_node_tests(node, file, **options):
    """Runs a file of node:test, which must have tests and skip none."""
    require_current_node()
    report = output_of(node, "--expose-gc", "--test-reporter=tap", file, **options)
    print(report)
    assert "\n# fail 0\n# cancelled 0\n# skipped 0\n" in report and "\n# pass 0\n" not in report, report
