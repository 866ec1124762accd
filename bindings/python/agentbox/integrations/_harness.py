"""The program of a cell that grades Python. Its work comes on standard input, so that no file holds it."""

import itertools
import json
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

# Imports that answers to function problems assume.
PRELUDE = """
import bisect, collections, functools, heapq, itertools, math, re, string, sys
from typing import *
from bisect import *
from collections import *
from functools import *
from heapq import *
from itertools import *
from math import *
del pow
"""


def rows_of(names: Any, rows: Any, **_: object) -> Iterator[dict[str, object]]:
    """Yields the arguments of each case of pytest's `parametrize`."""
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    for row in rows:
        values = row.values if hasattr(row, "marks") else [row] if len(names) == 1 else row
        yield dict(zip(names, values, strict=True))


def run_function(test: Callable[..., Any]) -> None:
    marks = getattr(test, "pytestmark", [])
    if any(mark.name in ("skip", "xfail") or (mark.name == "skipif" and mark.args[0]) for mark in marks):
        return
    tables = [rows_of(*mark.args, **mark.kwargs) for mark in marks if mark.name == "parametrize"]
    for rows in itertools.product(*tables):
        made = test(**{name: value for row in rows for name, value in row.items()})
        if isinstance(made, types.CoroutineType):
            import asyncio

            asyncio.run(made)
        elif isinstance(made, types.GeneratorType):
            for _ in made:
                pass


def run_class(kind: type) -> None:
    for name in (each for each in dir(kind) if each.startswith("test") and callable(getattr(kind, each))):
        if not hasattr(kind, "assertEqual"):
            instance = kind()
            if set_up := getattr(instance, "setup_method", None):
                set_up(*[getattr(instance, name)][: set_up.__code__.co_argcount - 1])
            run_function(getattr(instance, name))
        elif not any(getattr(each, "__unittest_skip__", False) for each in (kind, getattr(kind, name))):
            import unittest

            # The code could raise SkipTest too, so only a decorator skips.
            outcome = unittest.TestSuite([kind(name)]).run(unittest.TestResult())
            if not outcome.wasSuccessful() or outcome.skipped or outcome.testsRun != 1:
                raise AssertionError(outcome)


def run_tests(source: str, names: list[str], module: types.ModuleType) -> None:
    for runner in ("unittest", "pytest"):
        if f"{runner}.main" in source or f"from {runner} import" in source:
            vars(__import__(runner))["main"] = lambda *_, **__: 0  # The real main() would exit.
    module.__name__ = "__main__"
    sys.modules["__main__"] = module
    exec(compile(source, "<tests>", "exec"), vars(module))
    for test in [vars(module)[name] for name in names]:
        run_class(test) if isinstance(test, type) else run_function(test)


def main() -> None:
    work = json.load(sys.stdin)
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module = sys.modules["solution"] = types.ModuleType("solution")
    variables = vars(module)
    exec(PRELUDE if "function" in work else "", variables)
    given = dict(variables)
    exec(compile(work["code"], "<solution>", "exec"), variables)
    if name := work.get("function"):
        is_own = variables.get(name) is not given.get(name)
        function = variables[name] if is_own else getattr(variables["Solution"](), name)
        json.dump(function(*work["arguments"]), verdict, default=lambda value: value.tolist())
    else:
        run_tests(work["tests"], work["names"], module)
        verdict.write(work["proof"])
    verdict.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
