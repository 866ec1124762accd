"""The programs that `!command`, %pip and %%bash run."""

import builtins
import os
import re
import shlex
import subprocess
import sys
from importlib.machinery import PathFinder
from typing import Any

from . import kernel

SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class Lines(list[str]):
    """A command's output, with the best known parts of IPython's SList."""

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)

    def grep(self, pattern: str) -> "Lines":
        return Lines(line for line in self if re.search(pattern, line, re.IGNORECASE))

    nlstr, spstr = n, s


def target_for(stream: Any) -> int:
    """The descriptor behind a stream, or a pipe if the code has redirected it to an object."""
    try:
        stream.flush()
        return int(stream.fileno())
    except (AttributeError, OSError, ValueError):
        return subprocess.PIPE


def run(argv: list[str], script: bytes | None = None, *, merges_errors: bool = False) -> int:
    errors = subprocess.STDOUT if merges_errors else target_for(sys.stderr)
    done = subprocess.run(argv, input=script, stdout=target_for(sys.stdout), stderr=errors)
    for output, stream in ((done.stdout, sys.stdout), (done.stderr, sys.stderr)):
        if output:
            print(output.decode(errors="replace"), end="", file=stream)
    notice_new_modules()
    return done.returncode


def notice_new_modules() -> None:
    """The rest of the step may import what the command has installed, even the real IPython."""
    PathFinder.invalidate_caches()
    is_substituted = getattr(sys.modules.get("IPython"), "__loader__", None) is kernel.importer
    if is_substituted and PathFinder.find_spec("IPython"):
        for name in [name for name in sys.modules if name.partition(".")[0] == "IPython"]:
            del sys.modules[name]


def run_in_shell(command: str) -> None:
    """As in Jupyter, errors go to stdout, and a failure only sets `_exit_code`."""
    vars(builtins)["_exit_code"] = run([SHELL, "-c", command], merges_errors=True)


def output_of(command: str) -> Lines:
    done = subprocess.run([SHELL, "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return Lines(done.stdout.decode(errors="replace").splitlines())


def pip(line: str) -> None:
    run_in_shell(f"{shlex.quote(sys.executable)} -m pip {line}")


def run_script(program: str, line: str, body: str) -> None:
    arguments = shlex.split(line)
    wanted = [each for each in arguments if each != "--no-raise-error"]
    code = run([program, *wanted], body.encode(errors="surrogateescape"))
    if code != 0 and wanted == arguments:
        raise subprocess.CalledProcessError(code, body.encode(errors="replace"))
