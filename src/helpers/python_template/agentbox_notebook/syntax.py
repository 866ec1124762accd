"""Turns a notebook's syntax into Python: calls of get_ipython(), on the same lines.

It is only for source that Python itself refuses. The scan reads code through it too, so both see one program.
"""

import re
from collections.abc import Iterator
from string import Formatter

# Line magics that only run a command.
COMMANDS = {"ls": "ls -F", **{name: name for name in ("cat", "cp", "mkdir", "mv", "rm", "rmdir")}}

_CELL_MAGIC = re.compile(r"%%(\w+)(.*)")
_ESCAPE = re.compile(r"(\s*)(!!?|%(?=%?[^\W\d]))(.*)")
_ASSIGNED = re.compile(r"\s*(!(?!=)|%(?=[^\W\d]))(.*)")
_HELP = re.compile(r"(\s*)(?:\?\??([^\W\d][\w.]*)|([^\W\d][\w.]*)\?\??)\s*")
_WITHOUT_PERCENT = re.compile(r"(?:pip|cd|ls|cat|mkdir) +[^\s=(].*\s*")
_PROMPT = re.compile(r"^(?:>>>|\.\.\.)(?: |$)")
_MARK = re.compile(r"""\\.?|\"\"\"|'''|["'#=()\[\]{}]""")
_DOLLAR = re.compile(r"'[^']*'|\$\$|\$([^\W\d](?:\w|\.(?=\w))*)")
_TIMEIT_OPTION = re.compile(r"\s*-(?:([nrp]) *(\d+)|([qo]+))(?:\s+|$)")


class _Position:
    """Follows Python far enough to tell where a statement starts. `tokenize` stops at a notebook's syntax."""

    def __init__(self) -> None:
        self.quote = ""
        self.depth = 0
        self.is_continued = False

    def starts_statement(self) -> bool:
        return not (self.quote or self.depth or self.is_continued)

    def advance(self, line: str) -> "re.Match[str] | None":
        """Passes over a line. Stops at a command or magic that is assigned, and returns that."""
        self.is_continued = False
        for found in _MARK.finditer(line):
            mark = found[0]
            if mark == "\\":
                self.is_continued = True
            elif self.quote:
                if mark == self.quote * 3:  # It ends this string, and is an empty one as well.
                    mark = self.quote
                self.quote = "" if mark == self.quote else self.quote
            elif mark == "#":
                break
            elif mark[0] in "\"'":
                self.quote = mark
            elif mark in "([{":
                self.depth += 1
            elif mark in ")]}":
                self.depth = max(self.depth - 1, 0)
            elif mark == "=" and not self.depth and (assigned := _ASSIGNED.match(line, found.end())):
                return assigned
        if len(self.quote) == 1 and not self.is_continued:
            self.quote = ""
        return None


def _without_margin(lines: list[str], first: str) -> list[str]:
    margin = first[: len(first) - len(first.lstrip())]
    lines = [line.removeprefix(margin) for line in lines]
    return [_PROMPT.sub("", line) for line in lines] if first.lstrip().startswith(">>> ") else lines


def _call(escape: str, text: str, is_assigned: bool) -> str:
    if escape == "%":
        name, *rest = text.split(None, 1)
        return f"get_ipython().run_line_magic({name!r}, {''.join(rest).strip()!r})"
    return f"get_ipython().{'getoutput' if is_assigned or escape == '!!' else 'system'}({text.strip()!r})"


def _translated(lines: Iterator[str]) -> Iterator[str]:
    position = _Position()
    for line in lines:
        if position.starts_statement() and (asked := _HELP.fullmatch(line)):
            yield f"{asked[1]}help({asked[2] or asked[3]})"
            continue
        if position.starts_statement() and (found := _ESCAPE.match(line)):
            start, escape, text = found.groups()
        elif found := position.advance(line):
            start, (escape, text) = line[: found.start(1)], found.groups()
        else:
            yield line
            continue
        pieces = [text]
        while pieces[-1].endswith("\\"):
            pieces[-1:] = pieces[-1][:-1], next(lines, "")
        yield start + _call(escape, " ".join(pieces), bool(start.strip()))
        yield from [""] * (len(pieces) - 1)


def to_python(source: str) -> str:
    lines = re.split(r"\r\n?|\n", source)
    at = next((at for at, line in enumerate(lines) if line.strip() and line.lstrip()[0] != "#"), 0)
    lines = _without_margin(lines, lines[at])
    if magic := _CELL_MAGIC.match(lines[at]):
        body = "\n".join(lines[at + 1 :])
        body += "\n" * (bool(body) and not body.endswith("\n"))
        call = f"get_ipython().run_cell_magic({magic[1]!r}, {magic[2].strip()!r}, {body!r})"
        return "\n".join([*lines[:at], call])
    if _WITHOUT_PERCENT.fullmatch("\n".join(lines[at:])):
        lines[at] = "%" + lines[at]
    return "\n".join(_translated(iter(lines)))


def fields_of(text: str) -> list[tuple[str, str]]:
    """Splits a magic's arguments into pairs: plain text, and the Python of the {field} or $name after it.

    As in IPython, `{{` and `$$` are plain, and so is a $name between single quotes.
    """
    try:
        parts = list(Formatter().parse(text))
    except ValueError:
        return [(text, "")]
    pairs = []
    for plain, field, specification, _ in parts:
        if field == "":  # As in `find -exec rm {} +`.
            return [(text, "")]
        end = 0
        for found in _DOLLAR.finditer(plain):
            if found[0][0] == "$":
                pairs.append((plain[end : found.start()] + "$" * (not found[1]), found[1] or ""))
                end = found.end()
        pairs.append((plain[end:], ":".join(filter(None, (field, specification)))))
    return pairs


def timeit_options(line: str) -> tuple[dict[str, int], str]:
    """Returns the options of %timeit by their letters, and the code that follows them."""
    options, at = {}, 0
    while found := _TIMEIT_OPTION.match(line, at):
        options.update({found[1]: int(found[2])} if found[1] else dict.fromkeys(found[3], 1))
        at = found.end()
    return options, line[at:]
