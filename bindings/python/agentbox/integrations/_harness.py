"""The program of a cell that grades Python. Its work comes on standard input, so that no file holds it."""

import json
import os
import sys
import types
from typing import Any


def run_tests(tests: str, variables: dict[str, Any]) -> None:
    before = dict(variables)
    variables["__name__"] = "tests"
    exec(compile(tests, "<tests>", "exec"), variables)
    defined = {name: value for name, value in variables.items() if value is not before.get(name)}
    for name, value in defined.items():
        if name.startswith("test") and isinstance(value, types.FunctionType):
            value()
        elif isinstance(value, type) and hasattr(value, "assertEqual"):
            import unittest

            cases = unittest.TestLoader().loadTestsFromTestCase(value)
            expected, outcome = cases.countTestCases(), unittest.TestResult()
            cases.run(outcome)
            if not outcome.wasSuccessful() or outcome.skipped or outcome.testsRun != expected:
                raise AssertionError(outcome)


def main() -> None:
    work = json.load(sys.stdin)
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module = sys.modules["solution"] = types.ModuleType("solution")
    sys.modules["tests"] = module
    variables = vars(module)
    exec(compile(work["code"], "<solution>", "exec"), variables)
    if name := work.get("function"):
        function = variables.get(name) or getattr(variables["Solution"](), name)
        json.dump(function(*work["arguments"]), verdict)
    else:
        run_tests(work["tests"], variables)
        verdict.write(work["proof"])
    verdict.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
