"""Runs pytest with a sanitized library, module and command. scripts/sanitize runs it.

usage: sanitized.py RUNTIME PREFIX PYTEST-ARGUMENT...
"""

import glob
import os
import sys
from pathlib import Path

runtime, prefix, *arguments = sys.argv[1:]
if os.environ.pop("LD_PRELOAD", None) != runtime:
    from support import enter_private_network

    enter_private_network()
    os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": runtime})

sys.path[:0] = glob.glob(f"{prefix}/lib/python*/site-packages")
import pytest  # noqa: E402
import support  # noqa: E402

assert f"{prefix}/lib/libagentbox" in Path("/proc/self/maps").read_text()
support.COMMAND = Path(prefix, "bin/agentbox")
sys.exit(pytest.main(arguments))
