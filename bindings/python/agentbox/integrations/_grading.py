"""Grading a model's answer against tests, for the reward functions. docs/training.md gives the forms."""

from __future__ import annotations

import ast
import functools
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agentbox import Error, HostError, Job, Outcome, PolicyError, Result, Sandbox

Check = tuple[Job, Callable[[Result], bool]]

_TRIES = 3
_FENCE = re.compile(r"^[ \t]*(`{3,})([^`\n]*)$", re.MULTILINE)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign)


def code_in(answer: str, language: str) -> str:
    """The last fenced block that is in the language or names none. With no such block, all of it."""
    names = {
        "",
        language,
        *{"python": ("py", "python3"), "cpp": ("c++",), "javascript": ("js",)}.get(language, ()),
    }
    answer = answer.replace("\r\n", "\n")
    blocks: dict[bool, str] = {}
    opening: re.Match[str] | None = None
    for fence in [*_FENCE.finditer(answer), None]:
        if opening is None:
            opening = fence
        elif fence is None or (not fence[2].strip() and len(fence[1]) >= len(opening[1])):
            if (name := opening[2].strip().lower()) in names:
                block = answer[opening.end() + 1 : fence.start() if fence else None]
                blocks[bool(name)] = re.sub(rf"(?m)^[ \t]{{0,{opening[0].index('`')}}}", "", block)
            opening = None
    return blocks.get(True, blocks.get(False, answer))


@functools.cache
def _harness() -> str:
    return Path(__file__).with_name("_harness.py").read_text()


def _is_a_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any("TestCase" in ast.unparse(base) for base in node.bases)
    if isinstance(node, ast.If):
        return "__name__" not in ast.unparse(node.test)
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    return (
        node.name.startswith("test")
        if isinstance(node, ast.FunctionDef)
        else not isinstance(node, _DEFINITIONS)
    )


def _assertions(code: str, tests: str) -> Check:
    try:
        if not any(map(_is_a_test, ast.parse(tests).body)):
            raise PolicyError("tests: they run nothing, so any answer would pass; end them with a call")
    except SyntaxError as error:
        raise PolicyError(f"tests: they are not Python: {error}") from None
    proof = secrets.token_hex(16)
    work = json.dumps({"code": code, "tests": tests, "proof": proof})
    return Job(_harness(), input=work, expected=proof), _has_passed


def _has_passed(result: Result) -> bool:
    return bool(result.passed)


def _call(code: str, function: str, given: Any, wanted: Any) -> Check:
    def read(text: str) -> object:
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

    arguments = [read(line) for line in given.splitlines()] if isinstance(given, str) else list(given)
    work = json.dumps({"code": code, "function": function, "arguments": arguments})
    right = [wanted, read(wanted)] if isinstance(wanted, str) else [wanted]
    return Job(
        _harness(), input=work
    ), lambda result: result.ok and bool(result.stdout) and read(result.stdout) in right


def _printing(code: str, language: str, given: Any, wanted: Any) -> Check:
    if wanted is None:
        raise PolicyError("tests: a case has no output")
    given, wanted = (
        "\n".join(map(str, each)) if isinstance(each, list) else each for each in (given, wanted)
    )
    return Job(
        code, language=language, input=None if given is None else str(given), expected=str(wanted)
    ), _has_passed


def _checks(code: str, language: str, tests: Any) -> list[Check]:
    if isinstance(tests, str) and tests.lstrip().startswith(("{", "[")):
        try:
            tests = json.loads(tests)
        except ValueError as error:
            raise PolicyError(f"tests: they are not JSON: {error}") from None
    if isinstance(tests, Mapping) and tests.get("assert_case") is not None:
        tests = tests["assert_case"]
    if isinstance(tests, Mapping):
        inputs, outputs = tests.get("inputs"), tests.get("outputs")
        if inputs is None or outputs is None or len(inputs) != len(outputs):
            raise PolicyError('tests: a dict needs as many "inputs" as "outputs", or "assert_case"')
        if function := tests.get("fn_name"):
            return [_call(code, function, *case) for case in zip(inputs, outputs, strict=True)]
        return [_printing(code, language, *case) for case in zip(inputs, outputs, strict=True)]
    cases = [tests] if isinstance(tests, str) else tests
    if not hasattr(cases, "__iter__") or not all(isinstance(case, str | Mapping) for case in cases):
        raise PolicyError(f"tests: expected text, a list of cases or a dict, not {type(tests).__name__}")
    return [
        _assertions(code, case)
        if isinstance(case, str)
        else _printing(code, language, case.get("input"), case.get("output"))
        for case in cases
    ]


def _checks_for(box: Sandbox, answer: str, language: str, tests: object) -> list[Check]:
    # A lone surrogate is the model's fault, and must not become an error of the run.
    code = code_in(answer, language).encode(errors="replace").decode()
    if not (checks := _checks(code, language, tests)):
        raise PolicyError("tests: there are none")
    if any(job.source is _harness() for job, _ in checks):
        if language != "python":
            raise PolicyError(f"tests: for {language}, give inputs and outputs")
        if box._scans:
            raise PolicyError('tests: the scan would see the harness and not the code; set scan.mode = "off"')
    return checks


def _verdicts(box: Sandbox, checks: list[Check], tries: int = _TRIES) -> list[bool | HostError]:
    verdicts: list[bool | HostError] = []
    results = box.map((job for job, _ in checks), return_exceptions=True)
    for (_, judge), result in zip(checks, results, strict=True):
        if isinstance(result, Error) and not isinstance(result, HostError):
            raise result
        if isinstance(result, Result) and result.outcome in (Outcome.CANCELLED, Outcome.NOT_STARTED):
            result = HostError(f"the program {result.summary()}")
        verdicts.append(result if isinstance(result, HostError) else judge(result))
    faults = [at for at, verdict in enumerate(verdicts) if isinstance(verdict, HostError)]
    if faults and tries > 1:
        for at, verdict in zip(faults, _verdicts(box, [checks[at] for at in faults], tries - 1), strict=True):
            verdicts[at] = verdict
    return verdicts


def grade(
    box: Sandbox, answers: Sequence[str], tests: Sequence[object], language: str, partial: bool
) -> list[float | HostError]:
    """From 0 to 1 for each answer, or the fault that kept it from being graded."""
    checks = [_checks_for(box, answer, language, own) for answer, own in zip(answers, tests, strict=True)]
    verdicts = iter(_verdicts(box, [check for own in checks for check in own]))
    scores: list[float | HostError] = []
    for own in checks:
        mine = [next(verdicts) for _ in own]
        fault = next((each for each in mine if isinstance(each, HostError)), None)
        if not partial and False in mine:
            scores.append(0.0)
        else:
            scores.append(fault or mine.count(True) / len(mine))
    return scores
