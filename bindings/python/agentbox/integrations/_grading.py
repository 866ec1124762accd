"""Scores for the reward functions, in which a fault of the sandbox is never a wrong answer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from agentbox import Error, HostError, Outcome, Policy, PolicyError, Result, Sandbox
from agentbox.integrations._checks import Check, checks_of, code_in, harness
from agentbox.integrations._common import sandbox_for

_TRIES = 3


@contextlib.contextmanager
def _blaming_row(row: int) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(f"tests: {error} (for answer {row} of the batch)") from None


def _checks_for(box: Sandbox, answer: str, language: str, tests: object) -> list[Check]:
    if not (checks := checks_of(code_in(answer, language), language, tests)):
        raise PolicyError("there are none")
    if any(job.source is harness() for job, _ in checks):
        if language != "python":
            raise PolicyError(f"for {language}, give inputs and outputs")
        if box._scans:
            raise PolicyError('the scan would see the harness and not the code; set scan.mode = "off"')
    return checks


def _verdicts(box: Sandbox, checks: list[Check], tries: int = _TRIES) -> list[bool | Error]:
    verdicts: list[bool | Error] = []
    results = box.map((job for job, _ in checks), return_exceptions=True)
    for (_, judge), result in zip(checks, results, strict=True):
        if isinstance(result, Result) and result.outcome in (Outcome.CANCELLED, Outcome.NOT_STARTED):
            result = HostError(f"the program {result.summary()}")
        verdicts.append(result if isinstance(result, Error) else judge(result))
    faults = [at for at, verdict in enumerate(verdicts) if isinstance(verdict, HostError)]
    if faults and tries > 1:
        for at, verdict in zip(faults, _verdicts(box, [checks[at] for at in faults], tries - 1), strict=True):
            verdicts[at] = verdict
    return verdicts


def _refuse_tests_that_cannot_fail(box: Sandbox, tests: object) -> None:
    checks = checks_of("", "python", tests)
    if all(job.source is harness() and _verdicts(box, [(job, judge)]) == [True] for job, judge in checks):
        raise PolicyError("an empty answer passes them; do they end with a call?")


def _score(verdicts: list[bool | Error], partial: bool) -> float | HostError:
    for verdict in verdicts:
        if isinstance(verdict, Error) and not isinstance(verdict, HostError):
            raise verdict
    if not partial and False in verdicts:
        return 0.0
    return next(
        (each for each in verdicts if isinstance(each, HostError)), verdicts.count(True) / len(verdicts)
    )


def _opened(given: Sandbox | Policy | None) -> Sandbox:
    for _ in range(_TRIES - 1):
        with contextlib.suppress(HostError):
            return sandbox_for(given)
    return sandbox_for(given)


def grade(
    sandbox: Sandbox | Policy | None,
    answers: Sequence[str],
    tests: Sequence[object],
    language: str,
    partial: bool,
) -> list[float | HostError]:
    """From 0 to 1 for each answer, or the fault that kept it from being graded."""
    try:
        box = _opened(sandbox)
    except HostError as fault:
        return [fault] * len(answers)
    checks = []
    for row, (answer, own) in enumerate(zip(answers, tests, strict=True)):
        with _blaming_row(row):
            checks.append(_checks_for(box, answer, language, own))
    verdicts = iter(_verdicts(box, [check for own in checks for check in own]))
    scores: list[float | HostError] = []
    for row, own in enumerate(tests):
        with _blaming_row(row):
            scores.append(_score([next(verdicts) for _ in checks[row]], partial))
            if scores[-1] == 1:
                _refuse_tests_that_cannot_fail(box, own)
    return scores
