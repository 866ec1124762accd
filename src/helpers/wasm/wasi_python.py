"""Python under isolation = "wasm".

`agentbox prepare wasm` has componentize-py import this in CPython for WASI, and keep that interpreter's
memory. The standard library's files are not kept, so all of it is imported here.
"""

import atexit
import builtins
import contextlib
import importlib
import os
import pkgutil
import sys
import traceback
import types
import warnings

_LEFT_OUT = {
    "antigravity",
    "this",
    "idlelib",
    "tkinter",
    "turtle",
    "turtledemo",
    "ensurepip",
    "venv",
    "pydoc_data",
}


def _import_with_parts(name: str) -> None:
    with contextlib.suppress(Exception):  # WASI lacks what it needs.
        module = importlib.import_module(name)
        for part in pkgutil.iter_modules(getattr(module, "__path__", [])):
            if part.name != "__main__":
                _import_with_parts(f"{name}.{part.name}")


def _exit_code(request: object) -> int:
    if request is None or isinstance(request, int):
        return (request or 0) & 0xFF
    print(request, file=sys.stderr)
    return 1


def _run(path: str) -> int:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__file__=path, __builtins__=builtins)
    try:
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec"), vars(main))
    except SystemExit as request:
        return _exit_code(request.code)
    except BaseException as error:
        own = error.__traceback__
        traceback.print_exception(error.with_traceback(own.tb_next if own else None))
        return 1
    return 0


def _yield_to_files_in(folder: str) -> None:
    """A module beside the program comes before the library's, as it would if that were not yet imported."""
    for name in {entry.removesuffix(".py") for entry in os.listdir(folder) if entry.endswith(".py")}:
        if name not in sys.builtin_module_names:
            sys.modules.pop(name, None)


def run_script() -> int:
    os.chdir(os.environ.pop("PWD"))
    path = os.path.abspath(sys.argv[0])
    sys.path[:] = [os.path.dirname(path), *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
    sys.path_importer_cache.clear()
    _yield_to_files_in(sys.path[0])
    sys.dont_write_bytecode = True
    for name, number in (("stdin", 0), ("stdout", 1), ("stderr", 2)):
        errors = "backslashreplace" if number == 2 else "surrogateescape"
        stream = open(number, "w" if number else "r", encoding="utf-8", errors=errors, closefd=False)  # noqa: SIM115
        stream.reconfigure(write_through=True, line_buffering=bool(number))
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    code = _run(path)
    atexit._run_exitfuncs()
    for output in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            output.flush()
    vars(sys.modules["__main__"]).clear()  # So that the files that it left open are written.
    return code


class WitWorld:
    """componentize-py looks for the world's exports in a class of this name."""

    def run_script(self) -> int:
        return run_script()


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    for _name in sorted(sys.stdlib_module_names - _LEFT_OUT):
        _import_with_parts(_name)
