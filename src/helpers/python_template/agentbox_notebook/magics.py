"""The table of magics, and the small ones. Their messages have IPython's words, which models know."""

import contextlib
import functools
import io
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from . import UsageError, commands, displays, kernel, syntax

earlier_folders: list[str] = []


def words_of(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"{error}: {line}") from None


def cd(line: str) -> None:
    words = words_of(line)
    folder = " ".join(word for word in words if word != "-q") or "~"
    if folder == "-" and not earlier_folders:
        raise UsageError("%cd -: No previous directory to change to.")
    before = kernel.workspace
    with contextlib.suppress(FileNotFoundError):
        before = os.getcwd()
    try:
        os.chdir(earlier_folders[0] if folder == "-" else os.path.expanduser(folder))
        earlier_folders[:] = [before]
    except OSError as error:
        print(error)
    if "-q" not in words:
        print(os.getcwd())


def env(line: str) -> object:
    name, has_value, value = line.partition("=" if "=" in line else " ")
    if has_value:
        os.environ[name.strip()] = value.strip()
        print(f"env: {name.strip()}={value.strip()}")
        return None
    if name and name not in os.environ:
        raise UsageError(f"Environment does not have key: {name}")
    return os.environ[name] if name else dict(os.environ)


def matplotlib(line: str) -> None:
    """There is no screen, so every backend that needs one gives pictures, as `inline` does."""
    kernel.importer.load("figures").choose_backend(is_inline=words_of(line.lower()) != ["agg"])


def config(line: str) -> None:
    """A figure is always a PNG, which a model can see. Other settings are refused, not ignored."""
    if not line.startswith(("InlineBackend.figure_format", "Completer.", "IPCompleter.")):
        raise UsageError(f"%config {line}: this interpreter has no such setting.")


def writefile(line: str, body: str) -> None:
    words = words_of(line)
    names = [word for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        raise UsageError("%%writefile takes the name of one file, and -a to append.")
    path, appends = os.path.expanduser(names[0]), names != words
    print("Writing" if not os.path.exists(path) else "Appending to" if appends else "Overwriting", path)
    with open(path, "a" if appends else "w", encoding="utf-8") as file:
        file.write(body)


class Captured:
    """What %%capture kept."""

    def __init__(self, stdout: str, stderr: str, frames: list[displays.Frame]) -> None:
        self.stdout, self.stderr, self._frames = stdout, stderr, frames

    def show(self) -> None:
        print(self.stdout, end="")
        print(self.stderr, end="", file=sys.stderr)
        kernel.send(*self._frames)

    __call__ = show


def capture(line: str, body: str) -> None:
    words = words_of(line)
    out, err = io.StringIO(), io.StringIO()
    frames: list[displays.Frame] = []
    try:
        with contextlib.ExitStack() as undo:
            if "--no-stdout" not in words:
                undo.enter_context(contextlib.redirect_stdout(out))
            if "--no-stderr" not in words:
                undo.enter_context(contextlib.redirect_stderr(err))
            if "--no-display" not in words:
                undo.callback(setattr, kernel, "send", kernel.send)
                kernel.send = lambda *more: frames.extend(more)
            kernel.run_cell(body, f"<step {kernel.steps}, captured>")
    finally:
        for name in (word for word in words if not word.startswith("-")):
            kernel.variables[name] = Captured(out.getvalue(), err.getvalue(), frames)


def show_as(mime_type: str, _line: str, body: str) -> None:
    displays.display({mime_type: body, "text/plain": body}, raw=True)


def run_command(command: str, line: str) -> None:
    commands.run_in_shell(f"{command} {line}")


def timed(name: str, line: str, body: str, scope: dict[str, Any]) -> object:
    return getattr(kernel.importer.load("timing"), name)(line, body, scope)


# These get their arguments as written, and the caller's variables.
TAKE_CODE = {name: functools.partial(timed, name) for name in ("time", "timeit")}

FOR_LINES: dict[str, Callable[..., object]] = {
    **TAKE_CODE,
    **{name: functools.partial(run_command, command) for name, command in syntax.COMMANDS.items()},
    "cd": cd,
    "config": config,
    "env": env,
    "matplotlib": matplotlib,
    "pip": commands.pip,
    "pwd": lambda _line: os.getcwd(),
}
FOR_CELLS: dict[str, Callable[..., object]] = {
    **TAKE_CODE,
    "bash": functools.partial(commands.run_script, "bash"),
    "capture": capture,
    "html": functools.partial(show_as, "text/html"),
    "markdown": functools.partial(show_as, "text/markdown"),
    "sh": functools.partial(commands.run_script, "sh"),
    "writefile": writefile,
}
