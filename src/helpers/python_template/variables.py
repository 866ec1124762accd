"""Carries a session's Python variables to a branch. The source of pickling.py is put in front of this one.

`pack` prints a marker, a line of JSON, and then a pickle for each variable. They share one memo, so what was
one object is still one. The host passes that to `unpack` in the branch, and never looks inside.
"""

import contextlib
import importlib
import io
import json
import linecache
import os
import sys
import types
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pickling import Pickler, Unpickler

MARKER = b"\0agentbox variables\n"
MOST_TRIED_BYTES = 32 << 20
MOST_NAMED = 20
GENERATORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


class Trial:
    """Finds whether variables can be carried. The small ones are unpickled too, since one that fails in the
    branch takes all the later ones with it."""

    def __init__(self, variables: set[int]) -> None:
        self.variables = variables
        self.room = MOST_TRIED_BYTES
        self.copies: list[object] = []  # Freeing one could remove the original's files.
        self.pieces: list[bytes] = []
        self.size = 0

    def write(self, piece: Any) -> None:
        self.size += memoryview(piece).nbytes
        if self.size <= self.room // 4:
            self.pieces.append(memoryview(piece).tobytes("A"))

    def is_sure(self, value: object) -> bool | None:
        """None if it cannot go, and False if it was too large to try."""
        self.pieces, self.size = [], 0
        try:
            Pickler(self, self.variables).dump(value)
            if self.size > self.room // 4:
                return False
            self.room -= self.size
            self.copies.append(Unpickler(io.BytesIO(b"".join(self.pieces))).load())
        except Exception:
            return None
        return True


def take_output() -> io.BufferedWriter:
    """From here on, what the code prints goes to stderr."""
    output = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    return output


def is_module(value: object) -> bool:
    return (
        issubclass(type(value), types.ModuleType)
        and sys.modules.get(vars(value).get("__name__", "")) is value
    )


def describe(kernel: Any, variables: dict[str, Any]) -> dict[str, Any]:
    modules = {name: value.__name__ for name, value in variables.items() if is_module(value)}
    packages = tuple(f"{name}." for name in modules.values())
    first = kernel.first_environment
    try:
        folder = os.getcwd()
    except OSError:
        folder = kernel.workspace
    return {
        "names": list(variables),
        "modules": modules,
        # `import xml.dom` sets only the variable `xml`.
        "submodules": [name for name in list(sys.modules) if name.startswith(packages) and "._" not in name],
        "workspace": kernel.workspace,
        "folder": folder,
        "path": [each for each in sys.path if isinstance(each, str)],
        "environment": {name: os.environ.get(name) for name, _ in first.items() ^ os.environ.items()},
        "sources": {name: entry[2:3] for name, entry in linecache.cache.items() if name.startswith("<step ")},
        "steps": kernel.steps,
        "future_flags": kernel.future_flags,
    }


def write_pickles(output: io.BufferedWriter, variables: dict[str, Any]) -> None:
    pickler = Pickler(output, set(map(id, variables.values())))
    states = {
        name: getattr(sys.modules[name], get)() for name, (get, _) in GENERATORS.items() if is_standard(name)
    }
    trial = Trial(pickler.variables)
    verdicts = {name: trial.is_sure(value) for name, value in variables.items() if not is_module(value)}
    for wanted in (True, False):
        for name in (name for name, verdict in verdicts.items() if verdict is wanted):
            pickler.dump((name, variables[name]))
            output.flush()
    pickler.dump((None, states))
    output.flush()
    os._exit(0)  # While the trial's copies are still held.


def is_standard(name: str) -> bool:
    return hasattr(sys.modules.get(name), GENERATORS[name][0])


def pack(kernel: Any) -> None:
    variables = {
        name: value
        for name, value in list(kernel.variables.items())
        if isinstance(name, str) and not (name.startswith("__") and name.endswith("__"))
        if value is not kernel.get_ipython
    }
    with take_output() as output:
        output.write(b"\n" + MARKER + json.dumps(describe(kernel, variables)).encode() + b"\n")
        output.flush()
        state = sys.modules["random"].getstate() if is_standard("random") else None
        # In a fork, whatever pickling does to the objects leaves this interpreter as it was.
        if (child := os.fork()) == 0:
            try:
                if state:
                    sys.modules["random"].setstate(state)  # The fork has seeded it anew.
                write_pickles(output, variables)
            finally:
                os._exit(1)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)


def take_over(kernel: Any, trunk: dict[str, Any]) -> None:
    def moved(text: str) -> str:
        """A cell with no mounts of its own has its files in another folder."""
        return text.replace(os.path.dirname(trunk["workspace"]), os.path.dirname(kernel.workspace))

    kernel.steps, kernel.future_flags = trunk["steps"], trunk["future_flags"]
    sys.path[:] = map(moved, trunk["path"])
    for name, value in trunk["environment"].items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: moved(value)})
    with contextlib.suppress(OSError):
        os.chdir(moved(trunk["folder"]))
    for name, [lines] in trunk["sources"].items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    for name, module in trunk["modules"].items():
        with contextlib.suppress(Exception):
            kernel.variables[name] = importlib.import_module(module)
    for module in trunk["submodules"]:
        with contextlib.suppress(Exception):
            importlib.import_module(module)


def unpack(kernel: Any) -> None:
    """Prints the names that are missing, before it begins and once it has ended. Running out of memory in
    between loses them all."""

    def print_missing() -> None:
        missing = [name.replace("\n", " ") for name in trunk["names"] if name not in kernel.variables]
        output.write(("\n\n" + "\n".join(missing)).encode(errors="backslashreplace"))
        output.flush()
        names = ", ".join(missing[:MOST_NAMED]) + " and more" * (len(missing) > MOST_NAMED)
        kernel.notice = names and f"agentbox: these variables could not be copied to this branch: {names}\n"

    with take_output() as output, open(0, "rb", closefd=False) as packed:
        while packed.readline() not in (MARKER, b""):
            pass
        trunk = json.loads(packed.readline())
        print_missing()
        take_over(kernel, trunk)
        unpickler = Unpickler(packed)
        with contextlib.suppress(Exception):
            while (record := unpickler.load())[0] is not None:
                kernel.variables[record[0]] = record[1]
            for name, state in record[1].items():
                getattr(importlib.import_module(name), GENERATORS[name][1])(state)
        print_missing()
