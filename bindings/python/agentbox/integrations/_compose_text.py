"""The text of a compose file: its YAML, its ${VARIABLES}, and the .env files that go with it."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from agentbox import PolicyError

_LARGEST_FILE = 1 << 20
_LONGEST_VALUE = 1 << 17
_DEEPEST_NESTING = 16
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$(?:(\$)|({_NAME})|\{{({_NAME})(\}}|:?[-+?])|\{{)")
_ASSIGNMENT = re.compile(
    r"""(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*
        (?:=[ \t]*(?:'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)")|=(?![ \t]*['"])(?P<bare>.*)|$)""",
    re.VERBOSE | re.MULTILINE,
)
_SPACE_AND_COMMENTS = re.compile(r"(?:\s|#.*)*")


class _Budget:
    """Aliases and variables can make a small file stand for a huge one."""

    def __init__(self) -> None:
        self._left = 8 << 20

    def spend(self, value: object) -> None:
        self._left -= 100 + (len(value) if isinstance(value, str) else 0)
        if self._left < 0:
            raise PolicyError("it is too large once its aliases and variables are filled in")


class _Loader(yaml.SafeLoader):
    """Leaves scalars as they were typed. PyYAML would read `no` as False, and `3.10` as 3.1."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                raise yaml.MarkedYAMLError(None, None, "a key is repeated, or is not text", key.start_mark)
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Without this, merges of merges grow exponentially.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


for _kind in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_text(path: Path) -> str:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            raise PolicyError(f"{path}: expected a file of at most 1 MiB")
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise PolicyError(f"{path}: cannot be read as UTF-8: {error}") from None


def parse_yaml(text: str, variables: Mapping[str, str]) -> object:
    """Returns dicts, lists, text and None, with the variables filled in."""
    try:
        return _filled(yaml.load(text, _Loader), variables, _Budget())
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise PolicyError(f"{line}{error.problem}") from None
    except yaml.YAMLError as error:
        raise PolicyError(str(error)) from None
    except RecursionError:
        raise PolicyError("it is nested too deeply") from None


def _filled(value: object, variables: Mapping[str, str], budget: _Budget) -> object:
    value = interpolate(value, variables) if isinstance(value, str) else value
    budget.spend(value)
    if isinstance(value, dict):
        return {str(key): _filled(item, variables, budget) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables, budget) for item in value]
    return value


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    """Fills in $NAME, ${NAME} and the forms with -, + and ?. An unset variable is empty."""
    done, position = "", 0
    while match := _REFERENCE.search(text, position):
        dollar, bare, braced, operator = match.groups()
        done += text[position : match.start()]
        position = match.end()
        if dollar:
            done += "$"
        elif bare or operator == "}":
            done += variables.get(bare or braced, "")
        elif braced and (end := _closing_brace(text, position)) is not None:
            done += _chosen(braced, operator, text[position:end], variables)
            position = end + 1
        else:
            raise PolicyError(f"{text!r} has a malformed ${{...}}; write $$ for a dollar sign")
        if len(done) > _LONGEST_VALUE:
            raise PolicyError("a value is longer than 128 KiB once its variables are filled in")
    return done + text[position:] if position else text


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
        if depth > _DEEPEST_NESTING:
            break
    return None


def _chosen(name: str, operator: str, word: str, variables: Mapping[str, str]) -> str:
    is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
    if operator.endswith("+"):
        return interpolate(word, variables) if is_set else ""
    if is_set:
        return variables[name]
    if operator.endswith("?"):
        raise PolicyError(f"it needs the variable {name}, which the task has not been given: {word}")
    return interpolate(word, variables)


def read_env_file(path: Path, variables: Mapping[str, str]) -> dict[str, str]:
    text, position, budget = read_text(path), 0, _Budget()
    found: dict[str, str] = {}
    known = ChainMap(dict(variables), found)
    while (gap := _SPACE_AND_COMMENTS.match(text, position)) and gap.end() < len(text):
        if not (match := _ASSIGNMENT.match(text, gap.end())):
            line = text.count("\n", 0, gap.end()) + 1
            raise PolicyError(f"{path}:{line}: expected NAME=VALUE")
        position, name = match.end(), match["name"]
        if match["single"] is not None:
            found[name] = match["single"]
        elif match["double"] is not None:
            found[name] = interpolate(re.sub(r"\\(.)", _unescaped, match["double"]), known)
        elif match["bare"] is not None:
            found[name] = interpolate(re.split(r"\s#", match["bare"])[0].strip(), known)
        elif name in variables:
            found[name] = variables[name]
        budget.spend(found.get(name))
    return found


def _unescaped(match: re.Match[str]) -> str:
    return {"n": "\n", "r": "\r", "t": "\t", "$": "$$", '"': '"', "\\": "\\"}.get(match[1], match[0])
