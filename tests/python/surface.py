"""What programs can reach, a line for each thing. Run this file to record it in tests/surface."""

import dataclasses
import enum
import importlib
import inspect
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from every_record import every_record
from support import REPOSITORY, command, enter_private_network

import agentbox

RECORDED = REPOSITORY / "tests/surface"
PRIVATE_SYMBOLS = r"host::|::(tell_violations|take_jobs|next_call|look_ahead|finish_restore|state|impl)\("
MADE_BY_THE_LIBRARY = ("Process", "Session")
ADAPTERS = ("deepagents", "inspect_ai", "openai_agents", "ray", "smolagents", "trl", "verl")


def symbols():
    listing = subprocess.check_output(
        ["nm", "-D", "-C", "--defined-only", "--without-symbol-versions", f"{sys.prefix}/lib/libagentbox.so"],
        text=True,
    )
    long_string = (
        r"std::(?:__cxx11::)?basic_(string\w*)<char, std::char_traits<char>(?:, std::allocator<char> )? ?>"
    )
    for line in listing.splitlines():
        _, kind, name = line.split(" ", 2)
        if kind == "T" and not re.search(PRIVATE_SYMBOLS, name):
            yield re.sub(long_string, r"std::\1", name).replace("__cxx11::", "").replace("[abi:cxx11]", "")


def members_in(node, scope):
    name = f"{scope}::{node.get('name', '')}".lstrip(":")
    members, is_public = [], node.get("tagUsed") != "class"
    for each in node.get("inner", ()):
        kind = each.get("kind")
        if kind == "AccessSpecDecl":
            is_public = each["access"] == "public"
        elif is_public and kind in ("FieldDecl", "EnumConstantDecl"):
            members.append(
                f"{each['name']}: {each['type']['qualType']}" if kind == "FieldDecl" else each["name"]
            )
        elif is_public and kind in ("NamespaceDecl", "CXXRecordDecl", "EnumDecl"):
            yield from members_in(each, name)
    yield from (f"{name} {place:02} {member}" for place, member in enumerate(members))


def structs():
    """With the place of each member, since initializers depend on the order."""
    dump = ["-fsyntax-only", "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=agentbox"]
    header = f"{sys.prefix}/include/agentbox/agentbox.hpp"
    text = subprocess.check_output(
        ["clang++-19", "-std=c++20", f"-I{sys.prefix}/include", *dump, header], text=True
    )
    for document in re.findall(r"^\{.*?^\}", text, re.MULTILINE | re.DOTALL):
        yield from members_in(json.loads(document), "")


def signature_of(function):
    def plain(parameter):
        default = parameter.default
        is_simple = default is parameter.empty or isinstance(default, str | int | float | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=default if is_simple else ...)

    signature = inspect.signature(function)
    parameters = list(map(plain, signature.parameters.values()))
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("agentbox")


def has_our_signature(member):
    """A wrapper of a framework's method takes whatever that framework's latest release does."""
    if not (inspect.isfunction(member) or inspect.ismethod(member)):
        return False
    return not hasattr(member, "__wrapped__") or is_ours(inspect.unwrap(member))


def described(name, value):
    if isinstance(value, enum.EnumMeta):
        yield from (f"{name}.{each.name} = {each.value}" for each in value)
    elif inspect.isclass(value):
        bases = [
            each.__name__
            for each in value.__bases__
            if not is_ours(each) or each.__name__ in agentbox.__all__
        ]
        yield f"class {name}({', '.join(each for each in bases if each != 'object')})"
        members = {
            key: each for kind in value.__mro__[::-1] if is_ours(kind) for key, each in vars(kind).items()
        }
        fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        annotated = [key for kind in value.__mro__ if is_ours(kind) for key in inspect.get_annotations(kind)]
        for key in {*members, *fields, *annotated}:
            if not key.startswith("_") or key in ("__init__", "__call__", "__enter__", "__aenter__"):
                member = getattr(value, key, None)
                if key == "__init__" and (
                    name in MADE_BY_THE_LIBRARY or any(each[0] == "_" for each in fields)
                ):
                    continue
                if key == "Version":
                    yield from described(f"{name}.{key}", member)
                yield f"{name}.{key}{signature_of(member) if has_our_signature(member) else ''}"
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield name + signature_of(value)


def python():
    for name in (*agentbox.__all__, "exec"):
        yield from described(name, getattr(agentbox, name))
    yield from (f"session(): {key}" for key in agentbox.session.SessionOptions.__annotations__)
    for path in ("agents", "audit", *(f"integrations.{each}" for each in ADAPTERS)):
        module = importlib.import_module(f"agentbox.{path}")
        for name, value in vars(module).items():
            if not name.startswith("_") and getattr(value, "__module__", "").startswith(module.__name__):
                yield from described(f"{path}.{name}", value)


def flags(*words):
    options, _, subcommands = command(*words, "--help").stdout.partition("\nSubcommands:")
    for names in re.findall(r"^  (-\S+)", options, re.MULTILINE):
        yield from (" ".join([*words, name]) for name in names.split(","))
    positionals = options.partition("\nPositionals:")[2].partition("\nOptions:")[0]
    if names := re.findall(r"^  (\w+)", positionals, re.MULTILINE):
        yield " ".join([*words, *(f"<{name}>" for name in names)])
    for name in re.findall(r"^  ([\w-]+)", subcommands, re.MULTILINE):
        yield from flags(*words, name)


def keys_in(value, path):
    if isinstance(value, list):
        for each in value:
            yield from keys_in(each, f"{path}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from keys_in(each, f"{path}.{key}")


def json_keys():
    with tempfile.TemporaryDirectory() as folder:
        log, source = f"{folder}/log", "open('/usr/marker', 'w')"
        recorded = ["--audit-log", log, "--set", "scan.mode=flag", "--preset", "large"]
        store = shutil.copyfile(REPOSITORY / "tests/formats/agents-1.db", f"{folder}/agents.db")
        (overlay := Path(folder, "overlay")).mkdir()
        busy = "import os; open('a', 'w'); os.write(1, b'\\xff'); import urllib.request as r; r.urlopen('http://b.test')"
        for name, arguments in {
            "busy result": ["run", "--overlay", overlay, "--allow", "a.test", "--audit-log", log, "-c", busy],
            "result": ["run", *recorded, "-c", source],
            "verify": ["verify", "--audit-log", f"{folder}/boundary"],
            "agents": ["agents", "list", store],
            "history": ["agents", "history", store],
            "check": ["policy", "check", "--allow", "*"],
            "proposal": ["policy", "learn", log],
            "policy": ["policy", "show"],
            "explanation": ["policy", "explain"],
            "scan": ["scan", "-c", "import socket"],
            "doctor": ["doctor"],
            "integrity": ["audit", "verify", log],
            "replay": ["audit", "replay", log],
        }.items():
            words = arguments[: 2 if arguments[0] in ("agents", "audit", "policy") else 1]
            text = command(*words, "--json", *arguments[len(words) :]).stdout
            found, _ = json.JSONDecoder().raw_decode(text)  # Some print one a line.
            yield from (
                key
                for key in keys_in(found, name.split()[-1])
                if not re.search(r".\.(policy|result|files)\.", key)
            )
        for record in (
            *agentbox.audit.show(log),
            *agentbox.audit.show(f"{folder}/boundary"),
            *every_record(folder),
        ):
            yield from (f"record {record['type']}.{key}" for key in record)
        for job in '{"id": 1, "source": "print(1)", "expected": "1"}', '{"id": 1}':
            yield from keys_in(json.loads(command("batch", "-", input=job, stdin=None).stdout), "batch")


PARTS = {"symbols": symbols, "structs": structs, "python": python, "flags": flags, "json": json_keys}

if __name__ == "__main__":
    enter_private_network()
    for part, lines in PARTS.items():
        (RECORDED / f"{part}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines()))))
