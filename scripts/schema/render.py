"""Turns what describe.cpp prints into types and a page of the manual. See scripts/generate."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import typescript

REPOSITORY = Path(__file__).resolve().parents[2]
NOTICE = "Written by scripts/generate from the schema in src/model. Do not edit it."

Row = dict[str, Any]
Type = list[Any]
"""A kind, and then what it holds or is called: ["optional", ["list", ["text"]]], or ["struct", "Usage"]."""

SCHEMA = json.load(sys.stdin)
STRUCTS: dict[str, list[Row]] = SCHEMA["structs"]
ENUMS: dict[str, list[str]] = SCHEMA["enums"]


def literal(choices: list[str]) -> str:
    return f"Literal[{', '.join(map(repr, choices))}]"


def choices_of(row: Row, enum: str) -> list[str]:
    return [each for each in ENUMS[enum] if each != "off" or row.get("spelling") != "never_off"]


def python_class(head: str, about: str, members: list[tuple[str, str]], extra: str = "") -> str:
    """Each member is its declaration and its help."""
    lines = [f'"""{about}"""\n'] if about else []
    for declaration, help_text in members:
        lines.append(declaration)
        if help_text:
            lines.append('"""' + "\n".join(textwrap.wrap(help_text, 100)) + '"""')
    return f"{head}:\n{textwrap.indent(chr(10).join([*lines, extra]), '    ')}\n\n"


# The policy. A key takes any spelling of its value, and reads back in plain units.

TAKEN = {"text": "str", "path": "StrPath", "ReadPath": "StrPath", "Duration": "Time", "bool": "bool"}
TAKEN |= {"ByteSize": "int | str", "int": "int | str", "float": "float | str"}
READ_BACK = {"text": "str", "path": "str", "ReadPath": "str", "Duration": "float", "bool": "bool"}
READ_BACK |= {"ByteSize": "int", "int": "int", "float": "float"}


def taken_type(row: Row, kind: Type) -> str:
    match kind:
        case ["optional", ["enum", _]] | ["enum", "Isolation"]:
            return "str"
        case ["optional", inner]:
            return f"{taken_type(row, inner)} | None"
        case ["list", ["struct", "NetworkRule"]]:
            return "Rules"
        case ["list", inner]:
            item = "StrPath" if row["name"] == "programs" else taken_type(row, inner)
            return f"Sequence[{item}]" if row["spelling"] == "arguments" else f"{item} | Sequence[{item}]"
        case ["map", inner]:
            return f"Mapping[str, {taken_type(row, inner)}]"
        case ["struct", name]:
            return f"{name} | Mapping[str, object]"
        case ["enum", name]:
            return literal(choices_of(row, name))
    return TAKEN[kind[0]] + (" | None" if row["spelling"] == "none_if_empty" else "")


def read_back_type(row: Row, kind: Type) -> str:
    match kind:
        case ["optional", ["enum", name]]:
            return literal(["never", *ENUMS[name]])
        case ["optional", inner]:
            return f"{read_back_type(row, inner)} | None"
        case ["list", ["struct", "NetworkRule"]]:
            return "list[str | dict[str, Any]]"
        case ["list", ["enum", "Isolation"]]:
            return "str | list[str]"
        case ["list", inner]:
            return f"list[{read_back_type(row, inner)}]"
        case ["map", inner]:
            return f"dict[str, {read_back_type(row, inner)}]"
        case ["struct", name]:
            return str(name)
        case ["enum", name]:
            return "str" if name == "Isolation" else literal(choices_of(row, name))
    return READ_BACK[kind[0]] + (" | None" if row["spelling"] == "none_if_empty" else "")


def entry_class(name: str, about: str) -> str:
    """A rule, or one entry of a table of named entries. It is checked when a Policy takes it."""
    members = []
    for row in STRUCTS[name]:
        kind, default = row["type"], row["default"]
        annotation = f"Sequence[{taken_type(row, kind[1])}]" if kind[0] == "list" else taken_type(row, kind)
        if row["spelling"] == "unset_if_empty":
            annotation, default = f"{annotation} | None", None
        if (name, row["name"]) == ("NetworkRule", "host"):
            members += [("host: str", row["help"]), ("_: KW_ONLY", "")]
        else:
            shown = tuple(default) if isinstance(default, list) else default
            members.append((f"{row['name']}: {annotation} = {shown!r}", row["help"]))
    is_rule = name == "NetworkRule"
    head = f"@dataclass(kw_only={not is_rule})\nclass {name}(Entry)"
    return python_class(head, about, members, "_omits_none = True" if is_rule else "")


def table_classes(name: str, keys_name: str, key: str, about: str) -> str:
    rows = STRUCTS[name]
    taken = [(f"{row['name']}: {taken_type(row, row['type'])}", "") for row in rows]
    held = [(f"{row['name']}: {read_back_type(row, row['type'])}", row["help"]) for row in rows]
    constructor = f"def __init__(self, **keys: Unpack[{keys_name}]) -> None:\n"
    constructor += "    self._fill(self._completed(keys), keys)"
    return python_class(f"class {keys_name}(TypedDict, total=False)", "", taken) + python_class(
        f"class {name}(Table)", about, [(f"_name = {key!r}", ""), *held], constructor
    )


def policy_module() -> str:
    top = STRUCTS["Policy"]
    tables = {row["name"]: row["type"][1] for row in top if row["type"][0] == "struct"}
    entries = {
        row["name"]: row["type"][1][1] for row in top if row["type"][:1] == ["map"] and row["type"][1][1:]
    }
    text = """
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from agentbox._table import Entry, Table
from agentbox._values import StrPath, Time

if TYPE_CHECKING:
    from typing_extensions import Unpack

"""
    text += entry_class("NetworkRule", "An entry of network.allow that says more than its host.")
    text += "Rules = str | NetworkRule | Sequence[str | NetworkRule | Mapping[str, object]]\n\n"
    for key, name in entries.items():
        text += entry_class(name, f"An entry of the [{key}] table.")
    for key, name in tables.items():
        about = f"The [{key}] table. Times read back as seconds, sizes as bytes, and no limit as None."
        text += table_classes(name, f"{name}Keys", key, about)
    first = [("version: int", ""), ("preset: str", "")]
    taken = [
        (
            f"{row['name']}: {taken_type(row, row['type'])}"
            + " | None" * (row["type"][0] in ("struct", "map")),
            "",
        )
        for row in top
    ]
    held = [(f"{row['name']}: {read_back_type(row, row['type'])}", row["help"]) for row in top]
    text += python_class("class PolicyKeys(TypedDict, total=False)", "", first + taken)
    text += python_class("class PolicyFields(Table)", "", first + held)
    for constant, base, classes in (("TABLES", "Table", tables), ("ENTRIES", "Entry", entries)):
        pairs = "".join(f"{key!r}: {name}," for key, name in classes.items())
        text += f"{constant}: dict[str, type[{base}]] = {{{pairs}}}\n"
    return text


def type_in_manual(row: Row, kind: Type) -> str:
    match kind:
        case ["optional", ["enum", name]]:
            return ", ".join(f'`"{each}"`' for each in ["never", *ENUMS[name]])
        case ["optional", inner]:
            return type_in_manual(row, inner)
        case ["list", ["enum", _] as inner]:
            return type_in_manual(row, inner)
        case ["list", inner]:
            return "list of rules" if inner[0] == "struct" else "list"
        case ["map", _]:
            return "table"
        case ["enum", name]:
            return ", ".join(f'`"{each}"`' for each in choices_of(row, name))
    names = {
        "Duration": "time",
        "ByteSize": "size",
        "int": "whole number",
        "float": "number",
        "bool": "boolean",
    }
    return names.get(kind[0], str(kind[0])) + (" a second" if row["spelling"] == "per_second" else "")


def table_in_manual(heading: str, about: str, rows: list[Row], parent: Row | None = None) -> str:
    def narrowing(row: Row) -> str:
        both = [row, parent or row]
        when = "" if all(each["narrows_for_others"] for each in both) else ", only in a replay"
        when += "" if all(each["narrows_in_replay"] for each in both) else ", but not in a replay"
        return str(row["narrowing"]) + ("" if row["narrowing"] == "The ceiling's" else when)

    has_rules = any(row["narrowing"] for row in rows)
    lines = [["Key", "Type", "Default", "Meaning", "Narrowing"], ["---"] * 5]
    for row in rows:
        default = f"`{row['default_in_toml']}`" if row["default"] not in (None, "", [], {}) else "none"
        lines.append(
            [f"`{row['name']}`", type_in_manual(row, row["type"]), default, row["help"], narrowing(row)]
        )
    table = "".join(f"| {' | '.join(line if has_rules else line[:-1])} |\n" for line in lines)
    return f"\n## {heading}\n\n{about}\n\n{table}"


def policy_page() -> str:
    text = f"""# Policy keys

<!-- {NOTICE} -->

This page lists every key of a [policy](policy.md). All are optional.
A time is written like `"30s"`, and a size like `"512MiB"`. The value `"none"` lifts a limit.

**Narrowing** says what a call gets when a tool's manifest, a server's client or a replayed log asks for
a value of its own. The operator's policy is the *ceiling*, and nothing that is asked for can widen it.
Where a key is not narrowed, the call gets the ceiling's value.
A manifest can also choose among the ceiling's `read` paths and `secrets`.
"""
    top = STRUCTS["Policy"]
    plain = [row for row in top if row["type"][0] != "struct" and row["type"][-1][0] != "struct"]
    about = "These come before the first table. So do `version = 1` and `preset`, "
    about += "which gives the other keys [other defaults](policy.md#presets)."
    text += table_in_manual("Top-level keys", about, plain)
    for row in top:
        match row["type"]:
            case ["struct", name]:
                text += table_in_manual(f"`[{row['name']}]`", row["help"], STRUCTS[name], row)
            case ["map", ["struct", name]]:
                about = f"{row['help']} Only the ceiling sets these."
                text += table_in_manual(f"`[{row['name']}.NAME]`", about, STRUCTS[name])
        if row["name"] == "network":
            about = "A rule is a host in quotes, or a table with these keys."
            text += table_in_manual("A rule in `network.allow`", about, STRUCTS["NetworkRule"])
    return text


# Result and its parts.


def result_type(row: Row, kind: Type) -> str:
    match kind:
        case ["optional", inner]:
            return f"{result_type(row, inner)} | None"
        case ["list", ["map", _]]:
            return "list[Display]"
        case ["list", inner]:
            return f"list[{result_type(row, inner)}]"
        case ["map", inner]:
            return f"dict[str, {result_type(row, inner)}]"
        case ["struct" | "enum", name]:
            return "str" if name == "Isolation" else str(name)
        case ["text"]:
            return {"bytes": "bytes", "optional_label": "str | None"}.get(row["content"], "str")
    return str(kind[0])


def record_class(name: str, python_name: str, about: str) -> str:
    members = [(f"{row['name']}: {result_type(row, row['type'])}", row["help"]) for row in STRUCTS[name]]
    return python_class(f"@dataclass(frozen=True)\nclass {python_name}", about, members)


def parts_module() -> str:
    text = "\nfrom dataclasses import dataclass\n\nfrom agentbox._values import OrderedTextEnum, TextEnum\n\n"
    for name in ("Outcome", "Severity", "ViolationKind", "FindingCategory", "FindingAction", "Verdict"):
        members = [(f"{value.upper()} = {value!r}", "") for value in ENUMS[name]]
        if name == "Severity":
            text += python_class(
                "class Severity(OrderedTextEnum)", "Honest programs raise nothing above LOW.", members
            )
        else:
            text += python_class(f"class {name}(TextEnum)", "", members)
    for name, about in {
        "Usage": "",
        "Enforced": "The protections that were really in force.",
        "CodeError": "An exception that ended a step of a session's interpreter.",
        "NetworkRequest": "One HTTP request, or one connection that was not read as HTTP.",
        "GradedCase": "How an answer did in one case of its tests.",
    }.items():
        text += record_class(name, name, about)
    return text + "".join(record_class(name, f"{name}Fields", "") for name in ("Violation", "Finding"))


def result_module() -> str:
    text = """
from dataclasses import dataclass, field

from agentbox._generated.parts import CodeError, Enforced, GradedCase, NetworkRequest, Outcome, Usage
from agentbox.changes import Changes
from agentbox.display import Display
from agentbox.findings import ScanReport
from agentbox.violation import Violation

"""
    empty = {"bool": "False", "int": "0", "float": "0", "str": '""', "bytes": 'b""'}
    empty |= {kind: f"field(default_factory={kind})" for kind in ("list", "dict")}
    members = []
    for row in STRUCTS["Result"]:
        annotation = result_type(row, row["type"])
        default = "None" if annotation.endswith("| None") else empty.get(annotation.partition("[")[0])
        members.append((f"{row['name']}: {annotation}" + (f" = {default}" if default else ""), row["help"]))
    text += python_class("@dataclass(frozen=True, repr=False, kw_only=True)\nclass ResultFields", "", members)
    text += record_class("Grade", "Grade", "How an answer did in its tests.")
    sent = [row["name"] for row in STRUCTS["Result"] if row["is_remote"]]
    return (
        text + f'VERDICT_FIELDS = {tuple(sent)!r}\n"""What a server sends in the last frame of a result."""\n'
    )


# Job. agentbox/job.py has a converter for each kind.

JOB_TYPES = {
    "text": "str",
    "data": "Data",
    "path": "StrPath",
    "folder": "StrPath",
    "arguments": "Sequence[StrPath]",
    "paths": "StrPath | Sequence[StrPath]",
    "files": "Mapping[str, Data]",
    "variables": "Mapping[str, str]",
    "Duration": "Time",
    "Terminal": "bool | tuple[int, int]",
    "Compare": "Compare",
    "OutputCallback": "OutputCallback",
    "ViolationCallback": "ViolationCallback",
}


def job_kind(row: Row) -> str:
    is_bytes = row["content"] == "bytes"
    match row["type"][1] if row["type"][0] == "optional" else row["type"]:
        case ["text"]:
            return "path" if row["name"] == "cwd" else "data" if is_bytes else "text"
        case ["path"]:
            return "folder"
        case ["list", inner]:
            return "paths" if inner == ["ReadPath"] else "arguments"
        case ["map", _]:
            return "files" if is_bytes else "variables"
        case kind:
            return str(kind[-1])


def job_module() -> str:
    text = f"""
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypedDict

from agentbox._values import Data, StrPath, Time
from agentbox.violation import Violation

OutputCallback = Callable[[str], object]
ViolationCallback = Callable[[Violation], object]
Compare = {literal(ENUMS["Compare"])}

"""
    rows = [row for row in STRUCTS["Job"] if row["name"]]
    defaults = {"source": "", "language": "python", "compare": "lines"}
    types = {
        row["name"]: JOB_TYPES[job_kind(row)] + " | None" * (row["name"] not in defaults) for row in rows
    }
    members = [
        (f"{row['name']}: {types[row['name']]} = {defaults.get(row['name'])!r}", row["help"]) for row in rows
    ]
    members.insert(1, ("_: KW_ONLY", ""))
    names = SCHEMA["job_names"]
    options = [
        (f"{name}: {kind}", "") for name, kind in types.items() if name not in ("source", "argv", *names)
    ]
    text += python_class(
        "@dataclass(frozen=True)\nclass Job",
        "Source code or an argument list, and what goes with it.",
        members,
    )
    text += python_class(
        "class JobNames(TypedDict, total=False)", "", [(f"{name}: str | None", "") for name in names]
    )
    text += python_class(
        "class JobOptions(JobNames, total=False)",
        "The keywords of run, exec and their like. Job describes each.",
        options,
    )
    text += f"JOB_KINDS = { {row['name']: job_kind(row) for row in rows}!r}\n"
    sent = tuple(row["name"] for row in rows if row["is_remote"])
    return (
        text
        + f'SENT_BY_NAME = {sent!r}\n"""A remote client sends each of these as a frame of that name."""\n'
    )


def formatted(path: Path, body: str) -> str:
    source = f'"""{NOTICE}"""\n\nfrom __future__ import annotations\n{body}'
    command = [str(Path(sys.executable).with_name("ruff")), "format", "--stdin-filename", str(path)]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    package = REPOSITORY / "bindings/python/agentbox/_generated"
    modules = {
        "policy": policy_module(),
        "parts": parts_module(),
        "result": result_module(),
        "job": job_module(),
    }
    files = {
        package / f"{name}.py": formatted(package / f"{name}.py", body) for name, body in modules.items()
    }
    files[REPOSITORY / "docs/reference/policy-keys.md"] = policy_page()
    for name, text in typescript.Modules(SCHEMA).by_name().items():
        files[REPOSITORY / f"bindings/node/src/generated/{name}.ts"] = f"// {NOTICE}\n\n{text}"
    stale = {path: text for path, text in files.items() if not path.exists() or path.read_text() != text}
    if stale and sys.argv[1:] == ["--check"]:
        sys.exit(f"out of date: {', '.join(path.name for path in stale)}; run scripts/generate")
    for path, text in stale.items():
        path.write_text(text)
        print(f"wrote {path.relative_to(REPOSITORY)}")


if __name__ == "__main__":
    main()
