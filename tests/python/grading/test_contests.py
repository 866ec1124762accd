"""Problems with standard input and output: comparing, limits, checkers and interactors."""

import asyncio

import pytest
from support import at_level

import agentbox


def printing(text):
    return f"import sys; sys.stdout.write({text!r})"


def verdicts(grade):
    return [case.verdict.value for case in grade.cases]


@pytest.mark.parametrize(
    ("printed", "expected", "by_default", "as_numbers"),
    [
        ("2.5", "2.500000\n", True, True),
        ("0.3333333 1e3", "0.333333333 1000.0", True, True),
        ("1000000001.0", "1000000000.5", True, True),
        ("2.0", "2", True, True),
        ("-nan inf", "NaN inf", True, True),
        ("1  2 \r\n\n3", "1 2\n3\n", True, True),
        ("1\n2", "1 2", False, True),
        ("*\n***", " *\n***", False, True),
        ("2.501", "2.5", False, False),
        ("1000000008", "1000000007", False, False),
        ("1000000008.0", "1000000007", False, False),
        ("1e18", "1000000000000000001", False, False),
        ("7", "007", False, False),
        ("nan", "2.5", False, False),
        ("0x1p1", "2.0", False, False),
        ("2.5 1", "2.5", False, False),
        ("", "0.0", False, False),
        ("yes", "YES", False, False),
    ],
)
def test_decimals_have_a_tolerance_and_nothing_else_does(box, printed, expected, by_default, as_numbers):
    assert box.grade(printing(printed), [{"input": "", "output": expected}]).passed == by_default
    assert box.run(printing(printed), expected=expected, compare="numbers").passed == as_numbers


def test_the_comparison_can_be_chosen(box):
    cases = {"inputs": [""], "outputs": ["YES 2.5"]}
    assert box.grade(printing("yes 2.51"), cases | {"ignore_case": True, "tolerance": 0.01}).passed
    assert box.grade(printing("YES 2.51"), cases, tolerance=0.01).passed
    [case] = box.grade(printing("YES 2.50"), cases, compare="lines").cases
    assert case.reason == 'line 1: expected "YES 2.5", got "YES 2.50"'


def test_each_case_has_its_verdict(box):
    answer = """
n = int(input())
if n == 2: print(0)
elif n == 3: 1 / 0
elif n == 4:
    while True: pass
elif n == 5: x = b"x" * (100 << 20)
elif n == 6:
    while True: print("x" * 1000)
else: print(n)
"""
    grade = box.grade(
        answer, {"inputs": list("123456"), "outputs": list("123456")}, timeout=3, memory="64MiB"
    )
    assert verdicts(grade) == [
        "passed",
        "wrong_answer",
        "runtime_error",
        "timeout",
        "out_of_memory",
        "output_limit",
    ]
    assert (grade.passed, grade.score, grade.isolated) == (False, 1 / 6, True)
    assert "ZeroDivisionError" in grade.cases[2].reason
    assert verdicts(box.grade("print(", {"inputs": ["1"] * 5, "outputs": ["1"] * 5})) == ["compile_error"] * 5


def test_the_first_failure_stops_the_rest(box):
    answer = "import time\nn = int(input())\nif n > 1: time.sleep(3600)\nprint(0)"
    grade = box.grade(answer, {"inputs": list(range(40)), "outputs": list(range(40))}, stop_at_failure=True)
    assert verdicts(grade) == ["passed", "wrong_answer"] + ["skipped"] * 38


def test_a_right_output_may_be_larger_than_the_policy_keeps(box):
    assert box.grade("print('x' * 3_000_000)", [{"input": "", "output": "x" * 3_000_000}]).passed


def test_a_problems_limits_hold_within_the_policys():
    takes = "import time\nn = int(input())\nx = b'x' * (n << 20)\ntime.sleep(6 * (n == 0))\nprint(1)"
    with agentbox.Sandbox(agentbox.Policy(limits={"memory": "256MiB", "timeout": "4s"})) as box:
        cases = {"inputs": ["0", "10", "120", "300"], "outputs": ["1"] * 4}
        lower = box.grade(takes, cases | {"memory_limit": "64 megabytes", "time_limit": "4.0 seconds"})
        assert verdicts(lower) == ["timeout", "passed", "out_of_memory", "out_of_memory"]
        higher = box.grade(
            takes, cases | {"memory_limit_bytes": 1 << 30, "time_limit": {"seconds": 9, "nanos": 0}}
        )
        assert verdicts(higher) == ["timeout", "passed", "passed", "out_of_memory"]


def test_the_compiler_has_its_own_clock_and_the_policys_memory():
    heavy = '#include <regex>\n#include <cstdio>\nint main() { printf("%d", std::regex_match("a", std::regex{"a"})); }'
    cases = {"inputs": [""], "outputs": ["1"], "memory_limit": 64, "time_limit": "500ms"}
    with agentbox.Sandbox(agentbox.Policy(limits={"memory": "64MiB", "disk": "16MiB"})) as small:
        assert not small.run(heavy, language="cpp").ok
    with agentbox.Sandbox(agentbox.Policy(limits={"timeout": "500ms"})) as box:
        assert box.grade(heavy, cases, language="cpp").passed
        [case] = box.grade(heavy, cases, language="cpp", compile_timeout=0.05).cases
        assert case.verdict == "compile_error" and "compiler" in case.reason


# Any two numbers that add up to the input.
CHECKER = """
import sys
wanted = int(open(sys.argv[1]).read())
if sum(map(int, sys.stdin.read().split())) == wanted: sys.exit(42)
open(sys.argv[3] + "judgemessage.txt", "w").write("another sum")
sys.exit(43)
"""
LIKE_TESTLIB = {
    "source": '#include "read.h"\nint main(int, char** a) { return number_in(a[1]) != number_in(a[2]); }',
    "files": {
        "read.h": '#include <cstdio>\nint number_in(char* n) { int a = 0, b = 0; fscanf(fopen(n, "r"), "%d %d", &a, &b); return a + b; }'
    },
    "protocol": "testlib",
}


@pytest.mark.parametrize("checker", [CHECKER, LIKE_TESTLIB], ids=["kattis", "testlib"])
def test_a_checker_decides_in_a_cell_of_its_own(box, checker):
    answers = [
        "print(1, int(input()) - 1)",
        "print(1, 1)",
        "print('no numbers')",
        "print(open('case/answer').read())",
        "exit(42)",
    ]
    grades = box.grade_all(
        answers, [{"inputs": ["5", "9"], "outputs": ["2 3", "4 5"], "checker": checker}] * 5
    )
    assert [set(verdicts(each)) for each in grades] == [
        {"passed"},
        {"wrong_answer"},
        {"wrong_answer"},
        {"runtime_error"},
        {"runtime_error"},
    ]


@pytest.mark.parametrize("checker", ["raise OSError", "pass", "#include <oops"])
def test_a_broken_checker_is_no_wrong_answer(box, checker):
    with pytest.raises(agentbox.PolicyError, match="tests: the checker"):
        box.grade("print(1)", {"inputs": ["1"], "outputs": ["1"], "checker": checker})


def test_a_checker_may_ask_for_another_pass(box):
    checker = """
import sys
given, printed = open(sys.argv[1]).read().split(), input()
if given[0] == "hide" and given[1] not in printed: open(sys.argv[3] + "nextpass.in", "w").write("show " + printed); sys.exit(42)
sys.exit(42 if given[0] == "show" and printed == open(sys.argv[2]).read() else 43)
"""
    remembers = "import os\nword = input().split()[1]\nprint(open('m').read() if os.path.exists('m') else open('m', 'w').write(word))"
    grades = box.grade_all(
        ["print(input().split()[1][::-1])", remembers],
        [{"inputs": ["hide abc"], "outputs": ["abc"], "checker": checker}] * 2,
    )
    assert [each.passed for each in grades] == [True, False]


INTERACTOR = r"""
#include <cstdio>
int main(int, char** arguments) {
    int secret = 0, guess = 0;
    fscanf(fopen(arguments[1], "r"), "%d", &secret);
    for (int left = 7; left > 0 && scanf("%d", &guess) == 1 && guess > 0; --left) {
        puts(guess == secret ? "right" : guess < secret ? "more" : "less");
        fflush(stdout);
        if (guess == secret) return 42;
    }
    return 43;
}
"""
SEARCH = """
low, high = 1, 100
while True:
    print(guess := (low + high) // 2)
    if (said := input()) == "right": break
    low, high = (guess + 1, high) if said == "more" else (low, guess - 1)
"""


def test_an_interactor_talks_with_the_answer(box):
    answers = {
        SEARCH: "passed",
        "for n in range(1, 101): print(n); input()": "wrong_answer",
        "print(-1, flush=True)\nwhile True: pass": "wrong_answer",
        "print(50)": "wrong_answer",
        "exit(42)": "runtime_error",
        SEARCH + "exit(1)": "runtime_error",
        SEARCH + "while True: pass": "timeout",
        "import sys; sys.stdin.read()": "timeout",
        "print(": "compile_error",
    }
    tests = {"inputs": ["37"], "interactor": INTERACTOR, "time_limit": 1}
    assert [verdicts(each)[0] for each in box.grade_all(list(answers), [tests] * len(answers))] == list(
        answers.values()
    )


def test_what_a_testlib_interactor_collects_is_checked(box):
    source = "import sys\nprint(open(sys.argv[1]).read())\nopen(sys.argv[2], 'w').write(input())"
    tests = {"inputs": ["2"], "outputs": ["4"], "interactor": {"source": source, "protocol": "testlib"}}
    grades = box.grade_all(["print(2 * int(input()))", "print(input())"], [tests] * 2)
    assert [verdicts(each) for each in grades] == [["passed"], ["wrong_answer"]]


def test_pairs_of_cells_never_wait_for_each_other():
    with agentbox.Sandbox(max_cells=2) as box:
        grades = box.grade_all(["def f(): return 1"] * 24, ["assert f() == 1"] * 24, parallel=8, timeout=5)
        assert all(each.passed for each in grades)
    with agentbox.Sandbox(max_cells=1) as box, pytest.raises(agentbox.PolicyError, match="two cells"):
        box.grade("def f(): return 1", "assert f() == 1")


async def test_a_grading_can_be_awaited_and_cancelled(box):
    assert (await box.agrade("print(1)", [{"input": "", "output": "1"}])).passed
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(box.agrade("import time\ndef f(): time.sleep(3600)", "f()"), 0.3)


def test_what_was_refused_is_reported():
    heard = []
    with agentbox.Sandbox(on_violation=heard.append) as box:
        grade = box.grade(
            "def f():\n    try: open('/usr/bin/x', 'w')\n    except OSError: return 1", "assert f() == 1"
        )
    assert (
        grade.passed
        and [each.target for each in grade.violations] == ["/usr/bin/x"]
        and heard == grade.violations
    )


@pytest.mark.parametrize("level", ["process", "gvisor", "wasm"])
def test_other_levels_grade_alike(level):
    tests = [
        "assert f(1) == 2",
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(f(1), 2)",
        {"fn_name": "f", "inputs": [[1]], "outputs": [2]},
    ]
    bodies = {"print(n) or n + 1": "passed", "n": "wrong_answer", "any(iter(int, 1))": "timeout"}
    with agentbox.Sandbox(at_level(level)) as box:
        for body, verdict in bodies.items():
            grades = box.grade_all(
                [f"f = lambda n: {body}"] * 3, tests, timeout=1 if verdict == "timeout" else 20
            )
            assert [verdicts(each) for each in grades] == [[verdict]] * 3
        checked = {"inputs": ["5"], "outputs": ["1 4"], "checker": CHECKER}
        for answer, given, language, lacks in (
            ("print(2, 3)", checked, "python", "passes no arguments"),
            ("int f() { return 1; }", "int main() { assert(f() == 1); }", "c", "need glibc"),
        ):
            if level == "wasm":
                with pytest.raises(agentbox.PolicyError, match=lacks):
                    box.grade(answer, given, language=language)
            else:
                assert box.grade(answer, given, language=language).passed
