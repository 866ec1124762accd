"""Finds a name, private to one C++ file, that would disturb another. The build compiles a target's files in
groups, where two such names would clash, or a call could reach the wrong function."""

import re
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path


def code_of(source: str) -> str:
    """Returns the source without its string literals, character literals and comments."""
    others = r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\])'|//[^\n]*"""
    return re.sub(others, "", source, flags=re.DOTALL)


def declared_names(source: str) -> set[str]:
    """Returns the names at namespace scope. clang-format starts each such declaration in the first column."""
    types = r"^(?:struct|class|enum class|enum) (\w+)"
    others = r"^(?!using |namespace |template |static_assert)[\w\[][^=({\n]*?[ *&](\w+)(?:\[\w*\])? ?[=({;]"
    found = re.findall(f"{types}|{others}", code_of(source), re.MULTILINE)
    return {kind or other for kind, other in found} - {"operator"}


def private_names(source: str) -> set[str]:
    blocks = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", source, re.MULTILINE | re.DOTALL)
    return declared_names("\n".join(blocks + re.findall(r"^static .*", source, re.MULTILINE)))


def name_clashes(sources: dict[Path, str], headers: set[Path]) -> Iterator[str]:
    """`sources` are a target's files, and `headers` are those of ours that they include."""
    public = {name for header in headers for name in declared_names(header.read_text())}
    private = {
        path: private_names(source) | (declared_names(source) - public) for path, source in sources.items()
    }
    called = {
        path: set(re.findall(r"(?<![\w.>:])(\w+)\(", code_of(source))) for path, source in sources.items()
    }
    for one, other in permutations(sorted(sources), 2):
        for name in sorted(private[one]):
            if name in private[other]:
                if one < other:
                    yield f"{one} and {other} each have a private '{name}'; rename one, or share it"
            elif name in public and name in called[other]:
                yield f"{one} has a private '{name}', and {other} calls a header's; rename the private one"
