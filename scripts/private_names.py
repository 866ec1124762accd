"""Finds a name that is private to two C++ files. The build compiles a target's files in groups, where two
such names would clash, or a call could reach the wrong one."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path


def private_names(source: str) -> set[str]:
    """What its unnamed namespaces define. clang-format starts each definition in the first column."""
    blocks = re.findall(r"^namespace \{$(.*?)^\}  // namespace$", source, re.MULTILINE | re.DOTALL)
    code = re.sub(r'R"(\w*)\(.*?\)\1"', '""', "".join(blocks), flags=re.DOTALL)
    types = r"^(?:struct|class|enum class|enum) (\w+)"
    others = r"^(?!using |namespace |template |static_assert)[\w\[][^=({\n]*?[ *&](\w+)(?:\[\w*\])? ?[=({;]"
    found = re.findall(f"{types}|{others}", code, re.MULTILINE)
    return {kind or other for kind, other in found} - {"operator"}


def shared_private_names(sources: dict[Path, str]) -> Iterator[str]:
    owners = collections.defaultdict(list)
    for path, source in sources.items():
        for name in private_names(source):
            owners[name].append(str(path))
    for name, paths in sorted(owners.items()):
        if len(paths) > 1:
            yield f"{' and '.join(paths)} each have a private '{name}'; rename one, or share it"
