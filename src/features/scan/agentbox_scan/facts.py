"""What the readers of every language report, and what they share."""

from __future__ import annotations

import re
from collections.abc import Callable

UNKNOWN = "\0"  # Stands for a part of a text that is only known at run time.
LARGE = 1 << 22

_MOST_OF_A_KIND = 2000
_LONGEST_DETAIL = 1000
_SECRET_NAME = re.compile(
    r"(?i)(?:passw(?:or)?d|passphrase|secret|api_?key|access_?key|private_?key|(?:^|auth|api|access|_)token)(?:_?key)?$"
)
_PLACEHOLDER = r"(?i:[\0<>{}$]|^(?:your|my|x{3}|\*{3}|example|dummy|test|changeme|agentbox-))"
_NO_SECRET = re.compile(_PLACEHOLDER + r"|\s|^[A-Za-z_]+$")
# A password may be plain words, but not a prompt, a label or the name of a variable.
_NO_PASSWORD = re.compile(_PLACEHOLDER + r"|^[A-Z_]+$|^[a-z]+(?:_[a-z]+)+$|(?i:\bpass(?:word|wd|phrase)\b)")
_PASSWORD_IN_URL = re.compile(r"\b[a-z][a-z0-9+]{1,15}://[^\s:/@]{1,100}:([^\s/@\0${}<>]{4,200})@")


class UnparsedError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class Facts:
    def __init__(self, find: Callable[[str, str, Facts], None]) -> None:
        self._find = find
        self._found: dict[str, dict[tuple[str, int], None]] = {}
        self._outer_line = 0
        self.depth = 0

    def add(self, kind: str, line: int, detail: str) -> None:
        found = self._found.setdefault(kind, {})
        if len(found) < _MOST_OF_A_KIND:
            found[detail.replace(UNKNOWN, "*")[:_LONGEST_DETAIL], self._outer_line or line] = None
        elif kind != "unparsed":
            self.add("unparsed", 1, "it has too many findings to list")

    def nested(self, line: int, source: str, language: str) -> None:
        """Code in a string, whose facts are put down to the line of that string."""
        before = self._outer_line
        self._outer_line = before or line
        self.depth += 1
        try:
            self._find(source, language, self)
        finally:
            self._outer_line = before
            self.depth -= 1

    def following(self, line: int, source: str, language: str) -> None:
        """Code in another language, which starts on the next line."""
        self.depth += 1
        try:
            self._find("\n" * line + source, language, self)
        finally:
            self.depth -= 1

    def path(self, line: int, path: str) -> None:
        """The host knows which are declared. A plain relative one always is."""
        if path.startswith(("/", "~")) or (".." in path.split("/") and not path.startswith(UNKNOWN)):
            self.add("path", line, path)

    def size(self, line: int, size: float) -> None:
        if size >= LARGE:
            self.add("allocation", line, str(int(min(size, 1 << 62))))

    def assignment(self, line: int, name: str, value: str) -> None:
        if (
            len(value) >= 6
            and _SECRET_NAME.search(name.replace("-", "_"))
            and not (_NO_PASSWORD if "pass" in name.lower() else _NO_SECRET).search(value)
            and not value.startswith(("/", "./"))
        ):
            self.add("credential", line, value)
        elif name.lower() == "authorization" and len(words := value.split()) == 2 and len(words[1]) >= 12:
            self.assignment(line, "token", words[1])

    def string(self, line: int, value: str) -> None:
        if "@" in value:
            for match in _PASSWORD_IN_URL.finditer(value):
                if not _NO_SECRET.search(match[1]):
                    self.add("credential", line, match[1])

    def to_bytes(self) -> bytes:
        """Each as its kind, line and detail, and a NUL."""
        facts = (f"{kind} {line} {detail}\0" for kind, found in self._found.items() for detail, line in found)
        return "".join(facts).encode(errors="replace")


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())
