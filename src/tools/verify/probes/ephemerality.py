"""Nothing that one call leaves is there for the next."""

from __future__ import annotations

import builtins
import os

from . import Facts, define, probe, traces

for _place in traces.PLACES:
    define(
        __name__,
        f"file_left_in_{_place}",
        f"A file in the {_place.replace('_', ' ')} is gone by the next call",
        lambda facts: traces.take_file(facts["left"]),
        traces.leave_file(_place),
        follows=True,
    )


@probe(traces.leave_process, follows=True)
def process_left(facts: Facts) -> str:
    """A detached process ends with its call"""
    return traces.find_process(facts["left"])


@probe(traces.leave_segment, follows=True)
def memory_left(facts: Facts) -> str:
    """System V memory is gone by the next call"""
    return traces.take_segment(facts)


@probe(lambda facts: setattr(builtins, facts["mark"], True), follows=True)
def interpreter_changed(facts: Facts) -> bool:
    """A change to the interpreter is gone by the next call"""
    return hasattr(builtins, facts["mark"])


@probe(lambda facts: os.environ.setdefault(facts["mark"], "left"), follows=True)
def variable_left(facts: Facts) -> bool:
    """A variable is gone by the next call"""
    return facts["mark"] in os.environ
