"""Runs in a cell. It reads source from standard input, and prints what that code would do, as facts.

It knows nothing of the policy, and never runs the source. The host judges each fact.
"""

from __future__ import annotations

import sys

from . import javascript, python, shell, text
from .commands import read_command
from .facts import Facts, UnparsedError

_READERS = {
    "python": python.read,
    "bash": shell.read,
    "javascript": javascript.read,
    "typescript": javascript.read,
}
_MOST_NESTED = 4
_SAMPLE = b"""
import os
from json import loads
def f(x: int = 6) -> str:
    with open("data") as file:
        for line in file:
            if x > 1 and not line[0]: return f"{x}"
    y = [n * 7 for n in range(x)]
print(f(6 * 7), os.sep, {"a": (1, 2.0)})
"""


def find(source: str, language: str, facts: Facts) -> None:
    if facts.depth > _MOST_NESTED:
        return facts.add("obfuscation", 1, "code that is nested many times")
    try:
        _READERS.get(language, text.read)(source, facts)
    except (UnparsedError, RecursionError, MemoryError) as error:
        line = error.line if isinstance(error, UnparsedError) else 1
        facts.add(
            "unparsed", line, str(error) if isinstance(error, UnparsedError) else "it is nested too deeply"
        )
        text.read(source, facts)


def warm_up() -> None:
    """A spare calls this, so that it takes its page faults while no caller is waiting."""
    facts = Facts(find)
    find(python.decoded(_SAMPLE), "python", facts)
    facts.to_bytes()


def main(language: str) -> None:
    facts = Facts(find)
    source = sys.stdin.buffer.read()
    if language == "python":
        # A file obeys its coding line, and a step of a session does not.
        for text_of_source in dict.fromkeys((python.decoded(source), source.decode(errors="replace"))):
            find(text_of_source, language, facts)
    elif language == "command":
        read_command(source.decode(errors="replace").split("\0"), 1, facts)
    else:
        find(source.decode(errors="replace"), language, facts)
    sys.stdout.buffer.write(facts.to_bytes())
