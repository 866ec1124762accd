"""Shell, through a tokenizer that knows quoting, comments, substitutions and here-documents."""

from __future__ import annotations

import codecs
import re

from .commands import language_of, program_of, read_command
from .facts import UNKNOWN, Facts, UnparsedError, names

_OPERATOR = re.compile(r"\d*(?:<<<|<<-?|>>|>&|<&|<>|>\||[<>](?!\())|&>>?|&&|\|\||\|&|;;&?|[;&|()\n]")
_PLAIN = re.compile(r"""[^\s;&|()<>\\'"`$]+""")
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|(\w+|[@*#?$!-]))")
_ESCAPED = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_NO_CONDITION = re.compile(r"\([^;()]*;\s*;")
_KEYWORDS = names("if then elif else fi do done esac ! { } function")
_DECODERS = names("base64 base32 xxd rev gunzip zcat openssl")
_CLOSERS = {"if": "fi", "case": "esac", "do": "done"}
_WAYS_OUT = names("break exit return")


class _Reader:
    def __init__(self, source: str, facts: Facts) -> None:
        self.source, self.facts = source, facts
        self.at, self.counted, self.lines = 0, 0, 1
        self.variables = {"HOME": "~"}
        self.documents: list[tuple[str, str | None]] = []
        self.loops: list[int | None] = []  # The line of each, while nothing is known to end it.
        self.functions: set[str] = set()
        self.blocks: list[tuple[str, int]] = []  # The word that must close each, and its line.

    def line(self) -> int:
        self.lines += self.source.count("\n", self.counted, self.at)
        self.counted = self.at
        return self.lines

    def commands(self, is_inner: bool = False) -> None:
        """To the end, or for a substitution to its closing parenthesis."""
        words: list[str] = []
        pipeline: list[str] = []
        depth = 0
        outer_blocks = len(self.blocks)
        line = self.line()
        while True:
            while self.source.startswith((" ", "\t", "\r", "\\\n"), self.at):
                self.at += 2 if self.source[self.at] == "\\" else 1
            if self.source.startswith("#", self.at):
                self.at = self.end_of("\n", self.at)
            match = _OPERATOR.match(self.source, self.at)
            if not match and self.at < len(self.source):
                line = line if words else self.line()
                words.append(self.word())
                if words[-3:-2] == ["case"] and words[-1] == "in" and _KEYWORDS.issuperset(words[:-3]):
                    self.command(words[:-3], line, pipeline, ";")
                    self.block("case", line)
                    words = []
                continue
            operator = match[0] if match else ""
            self.at += len(operator)
            if "<" in operator or ">" in operator:
                self.redirection(operator, words)
                continue
            if operator == "(" and words and words[-1].endswith("="):
                self.array()
                continue
            if operator == "(" and words == ["for"] and _NO_CONDITION.match(self.source, self.at):
                words = ["while", "true"]
            if operator == "(" and self.source.startswith(")", self.at) and words:
                self.functions.add(words.pop())
            elif operator == ")" and not depth and words != ["esac"] and self.is_in_case(outer_blocks):
                words, operator = [], ";"  # A pattern.
            self.command(words, line, pipeline, operator)
            words = []
            if operator == "\n":
                self.read_documents()
            if not operator and is_inner:
                raise UnparsedError(line, "a substitution is not closed")
            if not operator or (operator == ")" and is_inner and not depth):
                return
            depth = max(depth + (operator == "(") - (operator == ")"), 0)

    def is_in_case(self, outer_blocks: int) -> bool:
        return len(self.blocks) > outer_blocks and self.blocks[-1][0] == "esac"

    def array(self) -> None:
        while not self.source.startswith(")", self.at):
            if self.at >= len(self.source):
                raise UnparsedError(self.line(), "an array is not closed")
            start = self.at
            if self.source.startswith("#", self.at):
                self.at = self.end_of("\n", self.at)
            self.word()
            self.at += self.at == start
        self.at += 1

    def block(self, word: str, line: int) -> None:
        if word in _CLOSERS:
            self.blocks.append((_CLOSERS[word], line))
        elif word in _CLOSERS.values() and (not self.blocks or self.blocks.pop()[0] != word):
            raise UnparsedError(line, f"{word} closes nothing")

    def end_of(self, mark: str, start: int) -> int:
        return len(self.source) if (end := self.source.find(mark, start)) < 0 else end

    def redirection(self, operator: str, words: list[str]) -> None:
        while self.source.startswith((" ", "\t"), self.at):
            self.at += 1
        target = self.word()
        language = language_of(program_of(words[0])) if words else None
        if operator.endswith(("<<", "<<-")) and not operator.endswith("<<<"):
            self.documents.append((target, language))
        elif operator.endswith("<<<"):
            if language:
                self.facts.nested(self.line(), target, language)
        elif target.startswith(("/dev/tcp/", "/dev/udp/")):
            self.facts.add("network", self.line(), target)
        else:
            self.facts.path(self.line(), target)

    def read_documents(self) -> None:
        for mark, language in self.documents:
            line, start = self.line(), self.at
            end = re.compile(rf"^\t*{re.escape(mark)}$", re.MULTILINE).search(self.source, self.at)
            self.at = end.end() if end else len(self.source)
            if language:
                self.facts.nested(line, self.source[start : end.start() if end else None], language)
        self.documents.clear()

    def command(self, words: list[str], line: int, pipeline: list[str], operator: str) -> None:
        while words and words[0] in _KEYWORDS:
            self.block(words[0], line)
            if words[0] == "done" and self.loops and (start := self.loops.pop()):
                self.facts.add("loop", start, "while")
            if words[0] == "function" and len(words) > 1:
                self.functions.add(words.pop(1))
            words = words[1:]
        if words and words[0] in ("while", "until", "for", "select"):
            is_endless = words in (
                ["while", "true"],
                ["while", ":"],
                ["until", "false"],
                ["while", "[", "1", "]"],
            )
            self.loops.append(line if is_endless else None)
            if words[2:3] == ["do"]:  # for name do
                return self.command(words[2:], line, pipeline, operator)
            words = words[1:] if words[0] != "for" else ["ls", *words[3:]]
        if not words:
            return
        if words[0] in _WAYS_OUT and self.loops:
            self.loops = [*self.loops[:-1], None] if words == ["break"] else [None] * len(self.loops)
        for word in words[:1] if words[0] not in ("export", "local") else words[1:]:
            name, is_set, value = word.partition("=")
            if is_set:
                self.variables[name] = value
        program = words[0] if words[0] in self.functions else read_command(words, line, self.facts)
        if language_of(program) and not _DECODERS.isdisjoint(pipeline):
            self.facts.add("obfuscation", line, f"decoded text piped to {program}")
        if program in self.functions and program in pipeline and operator == "&":
            self.facts.add("fork", line, program)
        pipeline[:] = [*pipeline, program] if operator in ("|", "|&") else []

    def word(self) -> str:
        parts = []
        is_quoted = False
        line = self.line()
        while self.at < len(self.source):
            letter = self.source[self.at]
            if letter == '"':
                is_quoted = not is_quoted
                self.at += 1
            elif letter == "\\":
                parts.append(self.source[self.at + 1 : self.at + 2].strip("\n"))
                self.at += 2
            elif letter in "$`" or (not is_quoted and self.source.startswith(("<(", ">("), self.at)):
                parts.append(self.expansion(is_quoted))
            elif letter == "'" and not is_quoted:
                parts.append(self.until("'"))
            elif match := _PLAIN.match(self.source, self.at):
                parts.append(match[0])
                self.at = match.end()
            elif is_quoted or (letter.isspace() and letter not in " \t\r\n"):
                parts.append(letter)
                self.at += 1
            else:
                break
        if is_quoted:
            raise UnparsedError(line, "a quotation is not closed")
        self.facts.string(line, word := "".join(parts))
        return word

    def until(self, mark: str) -> str:
        start, end = self.at + 1, self.end_of(mark, self.at + 1)
        if end == len(self.source):
            raise UnparsedError(self.line(), "a quotation is not closed")
        self.at = end + len(mark)
        return self.source[start:end]

    def expansion(self, is_quoted: bool) -> str:
        if self.source[self.at] == "`":
            self.facts.nested(self.line(), self.until("`"), "bash")
        elif self.source.startswith("$((", self.at):
            self.arithmetic()
        elif self.source.startswith("(", self.at + 1):
            self.at += 2
            self.commands(is_inner=True)
        elif not is_quoted and (match := _ESCAPED.match(self.source, self.at)):
            if match[1].count("\\x") >= 4:
                self.facts.add("obfuscation", self.line(), "text spelled in escapes")
            self.at = match.end()
            return codecs.decode(match[1].encode(), "unicode_escape", "replace")
        elif match := _VARIABLE.match(self.source, self.at):
            self.at = match.end()
            return self.variables.get(match[1] or match[2], UNKNOWN)[:4096]
        else:
            self.at += 1
            return "$"
        return UNKNOWN

    def arithmetic(self) -> None:
        self.at += 2
        depth = 1
        while depth and self.at < len(self.source):
            if self.source.startswith(("$(", "`"), self.at):
                self.expansion(True)
                continue
            depth += (self.source[self.at] == "(") - (self.source[self.at] == ")")
            self.at += 1


def read(source: str, facts: Facts) -> None:
    reader = _Reader(source, facts)
    reader.commands()
    if reader.blocks:
        closer, line = reader.blocks[-1]
        raise UnparsedError(line, f"{closer} is missing")
