"""One OpenTelemetry span for each call. It holds no code, input or output."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from agentbox import _native
from agentbox._generated.job import JobNames
from agentbox.result import Result

_NAMES = ("language", *JobNames.__annotations__)


def record_span(job: Mapping[str, object], began_ns: int, ending: Result | BaseException) -> None:
    # A program that has not imported the API has no tracer, and need not pay for the import.
    if not (trace := sys.modules.get("opentelemetry.trace")):
        return
    tracer = trace.get_tracer("agentbox", _native.version)
    span = tracer.start_span("agentbox.exec" if "argv" in job else "agentbox.run", start_time=began_ns)
    if not span.is_recording():
        return
    given = job if "argv" in job else {"language": b"python", **job}
    values: dict[str, object] = {
        name: value.decode(errors="replace") for name in _NAMES if isinstance(value := given.get(name), bytes)
    }
    if isinstance(ending, Result):
        values |= _attributes(ending)
        for violation in ending.violations:
            fields = {name: getattr(value, "value", value) for name, value in vars(violation).items()}
            span.add_event("agentbox.violation", _prefixed("agentbox.violation", fields))
        if not ending.ok:
            span.set_status(trace.StatusCode.ERROR, f"the program {ending.summary()}")
    else:
        span.set_attribute("error.type", type(ending).__name__)
        span.set_status(trace.StatusCode.ERROR)
    span.set_attributes(_prefixed("agentbox", values))
    span.end()


def _attributes(result: Result) -> dict[str, object]:
    return {
        "call_id": result.call_id,
        "outcome": result.outcome.value,
        "exit_code": result.exit_code,
        "signal": result.signal,
        "isolation": result.enforced.isolation,
        "warm": result.enforced.warm,
        "violations": len(result.violations),
        **vars(result.usage),
    }


def _prefixed(prefix: str, values: Mapping[str, object]) -> dict[str, object]:
    return {f"{prefix}.{name}": value for name, value in values.items() if value is not None}
