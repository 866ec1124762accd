"""What get_ipython() returns: it runs the commands and magics that syntax.py found."""

import sys
from types import FrameType

from . import UsageError, commands, kernel, magics, syntax


def expand(text: str, caller: FrameType) -> str:
    """Fills in {fields} and $names. As in IPython, none is if any fails: they may be the shell's."""
    pairs = syntax.fields_of(text)
    scope = {**kernel.variables, **caller.f_locals} if any(code for _, code in pairs) else {}
    try:
        return "".join(plain + (code and format(eval(code.strip(), scope))) for plain, code in pairs)
    except Exception:
        return text


def unknown_magic(kind: str, name: str) -> UsageError:
    known = [f"%{each}" for each in magics.FOR_LINES] + [f"%%{each}" for each in magics.FOR_CELLS]
    if name in known:
        return UsageError(f"`{name}` must be the first line of its step.")
    return UsageError(
        f"{kind} `{name}` not found. This interpreter supports !command and these magics: "
        f"{', '.join(sorted(known, key=lambda each: each.lstrip('%')))}."
    )


class Shell:
    def __init__(self) -> None:
        self.user_ns = kernel.variables
        self.config: dict[str, object] = {}

    def system(self, command: str) -> None:
        commands.run_in_shell(expand(command, sys._getframe(1)))

    def getoutput(self, command: str) -> commands.Lines:
        return commands.output_of(expand(command, sys._getframe(1)))

    def run_line_magic(self, name: str, line: str) -> object:
        caller = sys._getframe(1)
        if name not in magics.FOR_LINES:
            raise unknown_magic("Line magic function", f"%{name}")
        if name in magics.TAKE_CODE:
            return magics.FOR_LINES[name](line, "", caller.f_locals)
        return magics.FOR_LINES[name](expand(line, caller))

    def run_cell_magic(self, name: str, line: str, body: str) -> object:
        caller = sys._getframe(1)
        if name not in magics.FOR_CELLS:
            raise unknown_magic("Cell magic", f"%%{name}")
        if not body:
            raise UsageError(f"%%{name} is a cell magic, but the cell body is empty.")
        if name in magics.TAKE_CODE:
            return magics.FOR_CELLS[name](line, body, caller.f_locals)
        return magics.FOR_CELLS[name](expand(line, caller), body)


SHELL = Shell()
