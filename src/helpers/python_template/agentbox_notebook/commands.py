"""The programs that `!command`, %pip and %%bash run."""

import argparse
import builtins
import importlib
import io
import os
import re
import shlex
import subprocess
import sys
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


def run(argv: list[str], out: Any, err: Any, script: bytes | None = None) -> int:
    errors = subprocess.STDOUT if err is out else target_for(err)
    done = subprocess.run(argv, input=script, stdout=target_for(out), stderr=errors)
    for output, stream in ((done.stdout, out), (done.stderr, err)):
        if output:
            print(output.decode(errors="replace"), end="", file=stream)
    kernel.packages.refresh()  # The rest of the step may import what it has installed.
    importlib.invalidate_caches()
    return done.returncode


def run_in_shell(command: str) -> None:
    """As in Jupyter, errors go to stdout, and a failure only sets `_exit_code`."""
    vars(builtins)["_exit_code"] = run([SHELL, "-c", command], sys.stdout, sys.stdout)


def output_of(command: str) -> Lines:
    run([SHELL, "-c", command], output := io.StringIO(), output)
    return Lines(output.getvalue().splitlines())


def pip(line: str) -> None:
    run_in_shell(f"{shlex.quote(sys.executable)} -m pip {line}")


def adjust_pip(module: Any) -> None:
    """In this process, pip.main would install into the caller's Python."""

    def main(args: list[str] | None = None) -> int:
        return run([sys.executable, "-m", "pip", *(args or ())], sys.stdout, sys.stderr)

    if kernel.packages.folder:
        module.main = main


def run_script(program: str, line: str, body: str) -> None:
    """`--out NAME` and `--err NAME` keep a stream in a variable. Other arguments are the program's."""
    parser = argparse.ArgumentParser(f"%%{program}", add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--no-raise-error", action="store_true")
    parser.add_argument("--out")
    parser.add_argument("--err")
    options, arguments = parser.parse_known_args(shlex.split(line))
    out, err = io.StringIO() if options.out else sys.stdout, io.StringIO() if options.err else sys.stderr
    code = run([program, *arguments], out, err, body.encode(errors="surrogateescape"))
    for name, stream in ((options.out, out), (options.err, err)):
        if name and isinstance(stream, io.StringIO):
            kernel.variables[name] = stream.getvalue()
    if code != 0 and not options.no_raise_error:
        raise subprocess.CalledProcessError(code, body.encode(errors="replace"))
