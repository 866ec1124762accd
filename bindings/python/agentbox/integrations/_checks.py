"""From a model's answer and a dataset's tests to jobs. docs/reference/training.md gives the forms."""

from __future__ import annotations

import ast
import functools
import json
import math
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from agentbox import Job, PolicyError, Result

Check = tuple[Job, Callable[[Result], bool]]

_TOLERANCE = 1e-6
_ALIASES = {"python": ("py", "python3"), "cpp": ("c++",), "javascript": ("js",)}
# Models also put fences in the middle of a line, as after </think>.
_BLOCK = re.compile(
    r"(?:^(?P<indent>[ \t]*)|(?<!`)(?=`+[\w+#]*[ \t]*$))(?P<fence>`{3,})(?P<title>[^`\n]*)\n"
    r"(?P<code>.*?)(?:^[ \t]*(?P=fence)`*|(?<!`)(?P=fence)[ \t]*(?=$|</|<\|)|\Z)",
    re.MULTILINE | re.DOTALL,
)


def code_in(answer: str, language: str) -> str:
    """The last fenced block in the language, or else the last that names none, or else all of it."""
    blocks: dict[bool, str] = {}
    # A lone surrogate is the model's fault, and must not become an error of the run.
    answer = answer.replace("\r\n", "\n").encode(errors="replace").decode()
    for block in _BLOCK.finditer(answer):
        name = block["title"].strip().lower().partition(" ")[0]
        if name in ("", language, *_ALIASES.get(language, ())):
            blocks[bool(name)] = re.sub(rf"(?m)^[ \t]{{0,{len(block['indent'] or '')}}}", "", block["code"])
    return blocks.get(True, blocks.get(False, answer))


@functools.cache
def harness() -> str:
    return Path(__file__).with_name("_harness.py").read_text()


def _has_passed(result: Result) -> bool:
    return bool(result.passed)


def _tests_in(tree: ast.Module) -> Iterator[str]:
    """The functions and classes that a test runner would collect."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    classes: set[str] = set()
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            bases = [ast.unparse(base) for base in node.bases]
            if any(base.endswith("TestCase") or base in classes for base in bases) or (
                node.name.startswith("Test")
                and any(getattr(each, "name", "").startswith("test") for each in node.body)
            ):
                classes.add(node.name)
                yield node.name
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
            if len(node.args.args) == len(node.args.defaults) or node.decorator_list:
                yield node.name
            elif node.name not in used:
                raise PolicyError(f"nothing calls {node.name}, and pytest's fixtures are not provided")


def _assertions(code: str, tests: str) -> Check:
    try:
        names = list(_tests_in(ast.parse(tests)))
    except (SyntaxError, ValueError) as error:
        raise PolicyError(f"they are neither Python nor JSON: {error}") from None
    proof = secrets.token_hex(16)
    work = json.dumps({"code": code, "tests": tests, "names": names, "proof": proof})
    return Job(harness(), input=work, expected=proof), _has_passed


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _is_same(got: Any, wanted: Any) -> bool:
    if isinstance(wanted, list) and isinstance(got, list):
        return len(got) == len(wanted) and all(map(_is_same, got, wanted))
    if isinstance(wanted, dict) and isinstance(got, dict):
        return got.keys() == wanted.keys() and all(_is_same(got[key], wanted[key]) for key in wanted)
    if isinstance(wanted, float) and isinstance(got, int | float) and abs(got) < 1e300:
        return math.isclose(got, wanted, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return bool(got == wanted)


def _call(code: str, function: str, given: Any, wanted: Any, is_wrapped: bool) -> Check:
    if isinstance(given, str):
        given = [_json_or_text(line) for line in given.splitlines()]
        wanted = _json_or_text(wanted) if isinstance(wanted, str) else wanted
    if not isinstance(given, list):
        raise PolicyError("with fn_name, each input is a list of arguments, or text with one on each line")
    right = [wanted, *(wanted if is_wrapped else ())]

    def judge(result: Result) -> bool:
        got = _json_or_text(result.stdout)
        return result.ok and bool(result.stdout) and any(_is_same(got, each) for each in right)

    return Job(harness(), input=json.dumps({"code": code, "function": function, "arguments": given})), judge


def _printing(code: str, language: str, given: Any, wanted: Any) -> Check:
    if wanted is None:
        raise PolicyError("a case has no output")
    given, wanted = (
        "\n".join(map(str, each)) if isinstance(each, list) else each for each in (given, wanted)
    )
    text = None if given is None else str(given)
    return Job(code, language=language, input=text, expected=str(wanted)), _has_passed


def _plain(tests: Any) -> Any:
    """Normalizes tests, which datasets give as JSON text, tuples or NumPy arrays."""
    if isinstance(tests, str):
        return _json_or_text(tests) if tests.lstrip().startswith(("{", "[")) else tests
    try:
        return json.loads(
            json.dumps(tests, default=lambda each: each.tolist() if hasattr(each, "tolist") else {**each})
        )
    except TypeError as error:
        raise PolicyError(f"they hold something that JSON cannot: {error}") from None


def checks_of(code: str, language: str, tests: Any) -> list[Check]:
    tests = _plain(tests)
    if isinstance(tests, dict) and tests.get("assert_case") is not None:
        tests = tests["assert_case"]
    if isinstance(tests, dict):
        inputs, outputs = tests.get("inputs"), tests.get("outputs")
        if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
            raise PolicyError('a dict needs as many "inputs" as "outputs", or "assert_case"')
        pairs = zip(inputs, outputs, strict=True)
        if function := tests.get("fn_name"):
            is_wrapped = all(isinstance(each, list) and len(each) == 1 for each in outputs)  # As in APPS.
            return [_call(code, function, given, wanted, is_wrapped) for given, wanted in pairs]
        return [_printing(code, language, *case) for case in pairs]
    cases = [tests] if isinstance(tests, str) else tests
    if not isinstance(cases, list) or not all(isinstance(case, str | dict) for case in cases):
        raise PolicyError(f"expected text, a list of cases or a dict, not {type(tests).__name__}")
    return [
        _assertions(code, case)
        if isinstance(case, str)
        else _printing(code, language, case.get("input"), case.get("output"))
        for case in cases
    ]
