"""What a notebook's commands and magics would do. The interpreter's own syntax.py has made calls of them."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from agentbox_notebook import syntax

from .facts import UNKNOWN

if TYPE_CHECKING:
    from .python import Reader

SHELL = "get_ipython()"

_COMMANDS = {**syntax.COMMANDS, "pip": "pip"}
_TAKE_A_PATH = ("cd", "writefile")
_SHELLS = ("bash", "sh")


def read_call(method: str, arguments: list[str], line: int, reader: Reader) -> None:
    name, text, body = (*arguments, "", "")[:3]
    if method in ("system", "getoutput"):
        _read_command(name, line, reader)
    elif method in ("run_line_magic", "run_cell_magic"):
        _read_magic(name, text, body, line, reader)


def _expansions(text: str, line: int, reader: Reader) -> list[str]:
    """What the text may become once its {fields} and $names are filled in. Reads those as code too."""
    filled, is_sure = "", True
    for plain, code in syntax.fields_of(text):
        filled += plain
        if not code:
            continue
        try:
            field = ast.parse(code.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            is_sure = False
            continue
        reader.visit(ast.increment_lineno(field, line - 1))
        value = reader.value_of(field)
        filled += value if isinstance(value, str) else UNKNOWN
        is_sure = is_sure and code.isidentifier() and isinstance(value, str)
    return [filled] if is_sure else [filled, text]  # If a field fails, the text is used as it is.


def _read_command(command: str, line: int, reader: Reader) -> None:
    reader.facts.add("subprocess", line, "a shell command")
    for each in _expansions(command, line, reader):
        reader.facts.nested(line, each, "bash")


def _read_magic(name: str, text: str, body: str, line: int, reader: Reader) -> None:
    facts = reader.facts
    if name in _COMMANDS:
        _read_command(f"{_COMMANDS[name]} {text}", line, reader)
    elif name in _SHELLS:
        _read_command(f"{name} {text}", line, reader)
        facts.following(line, body, "bash")
    elif name in ("time", "timeit"):
        reader.read_part(syntax.timeit_options(text)[1] if name == "timeit" else text, line)
        reader.read_part(body, line + 1)
    elif UNKNOWN in name:
        facts.add("obfuscation", line, "a magic whose name is computed")
    else:
        for each in _expansions(text, line, reader):
            if name == "env":
                variable, _, value = each.partition("=" if "=" in each else " ")
                facts.assignment(line, variable.strip(), value.strip())
            elif name in _TAKE_A_PATH:
                facts.nested(line, f"touch {each}", "bash")
        if name == "capture":
            reader.read_part(body, line + 1)
