"""JavaScript, through a tokenizer that knows comments, strings, templates and regular expressions."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from .commands import read_command
from .facts import UNKNOWN, Facts, UnparsedError, names

_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*|/\*.*?\*/|^\#![^\n]*)|(?P<name>(?:[^\W\d]|[$\#])[\w$]*)|(?P<number>\d[\w.]*)
    |(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(?P<sign>\*\*|\?\.|=>|[=!]==?|\+\+|--|[^"'])""",
    re.DOTALL | re.VERBOSE,
)
_EXPRESSION = re.compile(r"/(?:[^/\\\n\[]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/\w*")
_TEMPLATE_PART = re.compile(r"((?:[^`\\$]|\\.|\$(?!\{))*)(`|\$\{)", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

_NETWORK_MODULES = names(
    "http https http2 net tls dgram dns dns/promises axios node-fetch undici ws got request superagent"
)
_NETWORK_CALLS = names("fetch XMLHttpRequest WebSocket EventSource")
_FILE_CALLS = names("""
    open readdir opendir stat lstat unlink rm rmdir mkdir rename copyFile cp chmod chown access exists symlink
    readlink readFile writeFile appendFile createReadStream createWriteStream chdir
""")
_ALLOCATORS = names("alloc allocUnsafe Array ArrayBuffer Uint8Array Float64Array repeat")


class Token(NamedTuple):
    kind: str
    text: str
    line: int


def _unescaped(text: str) -> str:
    return (
        codecs.decode(text.replace("\\/", "/").encode(), "unicode_escape", "replace")
        if "\\" in text
        else text
    )


def tokens_of(source: str) -> Iterator[Token]:
    """A template's first part is a string, which its substitutions follow in parentheses."""
    at, line = 0, 1
    opened: list[str] = []
    divides = False
    while at < len(source):
        start = at
        if source[at] == "`" or (source[at] == "}" and opened[-1:] == ["`"]):
            if not (part := _TEMPLATE_PART.match(source, at + 1)):
                raise UnparsedError(line, "a template is not closed")
            goes_on = part[2] != "`"
            if source[at] == "`":
                yield Token("string", _unescaped(part[1]) + UNKNOWN * goes_on, line)
            else:
                yield Token("sign", opened.pop() and ")", line)
            if goes_on:
                opened.append("`")
                yield Token("sign", "(", line)
            at, divides = part.end(), not goes_on
        elif (
            not divides
            and not source.startswith(("//", "/*"), at)
            and (match := _EXPRESSION.match(source, at))
        ):
            at, divides = match.end(), True
        elif match := _TOKEN.match(source, at):
            at, kind, text = match.end(), match.lastgroup or "", match[0]
            if kind == "sign" and text in _CLOSERS:
                opened.append(_CLOSERS[text])
            elif kind == "sign" and text in ")]}" and (not opened or opened.pop() != text):
                raise UnparsedError(line, f"{text} closes nothing")
            if kind != "space":
                divides = (
                    text in (")", "]", "++", "--")
                    if kind == "sign"
                    else text not in ("return", "typeof", "case")
                )
                yield Token(kind, _unescaped(text[1:-1]) if kind == "string" else text, line)
        else:
            raise UnparsedError(line, "a string is not closed")
        line += source.count("\n", start, at)
    if opened:
        raise UnparsedError(line, "a bracket is not closed")


class _Reader:
    def __init__(self, source: str, facts: Facts) -> None:
        edge = [Token("edge", "", 1)] * 6
        self.tokens, self.facts = [*edge, *tokens_of(source), *edge], facts
        self.closers: dict[int, int] = {}
        opened = []
        for at in range(len(self.tokens)):
            if self.sign(at) in _CLOSERS:
                opened.append(at)
            elif self.sign(at) in (")", "]", "}"):
                self.closers[opened.pop()] = at
        self.bodies_of_do = {end: at for at, end in self.closers.items() if self.tokens[at - 1].text == "do"}
        self.constants: dict[str, str] = {}
        self.own_functions = {name.text for word, name in pairwise(self.tokens) if word.text == "function"}
        self.uses_files = any(
            each.text.removeprefix("node:") in ("fs", "fs/promises") for each in self.tokens
        )
        self.starts_programs = any(
            each.kind == "string" and each.text.endswith("child_process") for each in self.tokens
        )

    def sign(self, at: int) -> str:
        return self.tokens[at].text if self.tokens[at].kind == "sign" else ""

    def text_at(self, at: int) -> str:
        """The value of strings and constants that are joined by plus signs."""
        parts = []
        while True:
            kind, text, _ = self.tokens[at]
            parts.append(text if kind == "string" else self.constants.get(text, UNKNOWN))
            if self.sign(at + 1) != "+":
                return "".join(parts)[:4096]
            at += 2

    def arguments(self, opening: int) -> Iterator[int]:
        at = opening
        while at < self.closers[opening] - 1:
            if at == opening or self.sign(at) == ",":
                yield at + 1
            at = at + 1 if at == opening else self.closers.get(at, at) + 1

    def number_at(self, at: int) -> float:
        """The value of a product of powers."""
        factors: list[float] = []
        try:
            while self.tokens[at].kind == "number" and (not factors or self.sign(at - 1) in ("*", "**")):
                value = float(self.tokens[at].text)
                factors.append(factors.pop() ** value if factors and self.sign(at - 1) == "**" else value)
                at += 2
        except (ValueError, OverflowError):
            return 0
        product = float(bool(factors))
        for factor in factors:
            product *= factor
        return product

    def read(self) -> None:
        for at, (kind, text, line) in enumerate(self.tokens):
            if kind == "string":
                self.facts.string(line, text)
                if self.tokens[at - 1][:2] in (("name", "from"), ("name", "import")):
                    self.module(text, line)
            if (
                kind in ("name", "string")
                and self.sign(at + 1) in ("=", ":")
                and self.tokens[at + 2].kind == "string"
            ):
                self.facts.assignment(line, text, value := self.text_at(at + 2))
                if self.sign(at + 1) == "=":
                    self.constants[text] = value
            elif kind == "name" and self.sign(at + 1) == "(" and self.tokens[at - 1].text != "function":
                self.call(at)

    def module(self, name: str, line: int) -> None:
        name = name.removeprefix("node:")
        if name in _NETWORK_MODULES:
            self.facts.add("network", line, name)
        elif name in ("child_process", "cluster"):
            self.facts.add("subprocess", line, name)
        elif name.startswith(UNKNOWN):
            self.facts.add("obfuscation", line, "a module whose name is computed")

    def call(self, at: int) -> None:
        _, name, line = self.tokens[at]
        is_global = self.sign(at - 1) not in (".", "?.") or self.tokens[at - 2].text in (
            "globalThis",
            "global",
            "window",
        )
        first = self.text_at(at + 2)
        if name in ("while", "for"):
            self.loop(at)
        elif self.sign(self.closers[at + 1] + 1) == "{" or (name in self.own_functions and is_global):
            return  # It defines a method, or calls a function of the program's own.
        elif name in ("require", "import") and is_global:
            self.module(first, line)
        elif name in _NETWORK_CALLS and is_global:
            self.facts.add("network", line, name)
        elif (name in ("eval", "Function") and is_global) or name.startswith("runIn"):
            self.facts.add("obfuscation", line, name)
            if UNKNOWN not in first:
                self.facts.nested(line, first, "javascript")
        elif name.removesuffix("Sync") in _FILE_CALLS and (name != "open" or self.uses_files):
            takes_two = name.startswith(("rename", "copyFile", "cp", "symlink"))
            for argument in list(self.arguments(at + 1))[: 1 + takes_two]:
                is_joined = self.tokens[argument].text == "path" and self.sign(argument + 3) == "("
                self.facts.path(
                    line,
                    "/".join(map(self.text_at, self.arguments(argument + 3)))
                    if is_joined
                    else self.text_at(argument),
                )
        elif name in _ALLOCATORS:
            self.facts.size(line, self.number_at(at + 2))
        elif self.starts_programs and name in ("exec", "execSync"):
            self.facts.nested(line, first, "bash")
        elif self.starts_programs and name.removesuffix("Sync") in ("spawn", "execFile"):
            lists = [each for each in self.arguments(at + 1) if self.sign(each) == "["]
            read_command(
                [first, *(self.text_at(each) for opening in lists for each in self.arguments(opening))],
                line,
                self.facts,
            )

    def loop(self, at: int) -> None:
        end = self.closers[at + 1]
        if [each.text for each in self.tokens[at + 2 : min(end, at + 5)]] not in (
            ["true"],
            ["1"],
            [";", ";"],
        ):
            return
        start = self.bodies_of_do.get(at - 1, end + 1)
        body = self.tokens[start : self.closers.get(start, start + 11)]
        words = {each.text for each in body if each.kind == "name"}
        if words.isdisjoint(("break", "return", "throw", "exit", "yield")):
            self.facts.add(
                "loop" if words.isdisjoint(("fork", "spawn")) else "fork",
                self.tokens[at].line,
                self.tokens[at].text,
            )


def read(source: str, facts: Facts) -> None:
    _Reader(source, facts).read()
