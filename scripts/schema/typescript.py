"""Turns the schema into the Node package's types, and into the tables by which it converts values."""

import json
import re
from typing import Any

Row = dict[str, Any]
Type = list[Any]

POLICIES = ("Policy", "Manifest")
REQUESTS = ("Job", "Options", "SessionOptions", "GradeOptions", "DiffOptions", "ApplyOptions")
VALUES = ("Result", "Grade", "FileInfo", "SecretRequest")
# Result and Changes are classes, which add methods to these.
RENAMED = {"Options": "SandboxOptions", "Result": "ResultFields", "Changes": "ChangesFields"}
CALLBACKS = ("OutputCallback", "ViolationCallback", "SecretCallback", "ReviewCallback", "Tool")
# src/c_api/value_writer.cpp adds these to the members.
DERIVED: dict[str, list[tuple[str, Type, str]]] = {
    "Result": [
        ("ok", ["bool"], "The program exited with 0."),
        ("exit_status", ["int"], "The outcome as one number, in the manner of a shell."),
        ("summary", ["text"], "How the call ended, in a few words."),
    ],
    "Change": [("kind", ["enum", "ChangeKind"], "")],
}
PLAIN = {"bool": "boolean", "int": "number", "float": "number", "text": "string", "path": "string"}


def camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def interface(name: str, members: list[tuple[str, str]]) -> str:
    """Each member is its declaration and its help."""
    body = "".join(f"  /** {about} */\n" * bool(about) + f"  {member};\n" for member, about in members)
    return f"export interface {RENAMED.get(name, name)} {{\n{body}}}\n\n"


class Modules:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.enums: dict[str, list[str]] = schema["enums"]
        self.structs: dict[str, list[Row]] = dict(schema["structs"])
        for name, fields in DERIVED.items():
            rows = [
                {"key": key, "type": kind, "help": about, "content": "label"} for key, kind, about in fields
            ]
            self.structs[name] = rows + self.structs[name]

    def by_name(self) -> dict[str, str]:
        return {
            "policy": self.policy(),
            "requests": self.requests(),
            "values": self.values(),
            "layouts": self.layouts(),
            "readers": self.readers(),
        }

    def reachable(self, roots: tuple[str, ...]) -> list[str]:
        """Those structs, and the ones within them."""
        names = list(roots)
        for name in names:
            for row in self.structs[name]:
                kind = row["type"]
                while kind[0] in ("optional", "list", "map"):
                    kind = kind[1]
                if kind[0] == "struct" and kind[1] not in names:
                    names.append(kind[1])
        return names

    def choices(self, enum: str, without: str = "") -> str:
        return " | ".join(json.dumps(each) for each in self.enums[enum] if each != without)

    def policy_type(self, row: Row, kind: Type) -> str:
        match kind:
            case ["optional", ["enum", name]]:
                return f'"never" | {self.choices(name)}'
            case ["optional", inner]:
                none = ' | "none"' if inner[0] in ("int", "float") else ""
                return f"{self.policy_type(row, inner)}{none} | null"
            case ["list", inner]:
                item = ("string | " if inner[0] == "struct" else "") + self.policy_type(row, inner)
                return ("" if row["spelling"] == "arguments" else f"{item} | ") + f"readonly ({item})[]"
            case ["map", inner]:
                return f"Readonly<Record<string, {self.policy_type(row, inner)}>>"
            case ["struct", name]:
                return str(name)
            case ["enum", name]:
                return self.choices(name, "off" if row["spelling"] == "never_off" else "")
        names = PLAIN | {"ReadPath": "string", "Duration": "Time", "ByteSize": "Size"}
        return names[kind[0]] + (" | null" if row["spelling"] == "none_if_empty" else "")

    def policy(self) -> str:
        text = 'import type { Size, Time } from "../types.js";\n\n'
        for name in self.reachable(POLICIES):
            members = [("version?: 1", "")] * (name in POLICIES)
            members += [(f"preset?: {self.choices('Preset')}", "")] * (name == "Policy")
            members += [
                (f"{row['name']}?: {self.policy_type(row, row['type'])}", row["help"])
                for row in self.structs[name]
            ]
            text += interface(name, members)
        return text.rstrip() + "\n"

    def request_type(self, row: Row, kind: Type) -> str:
        match kind:
            case ["optional", inner]:
                return self.request_type(row, inner)
            case ["list", ["ReadPath"]]:
                return "Path | readonly Path[]"
            case ["list", inner]:
                return f"readonly {self.request_type(row, inner)}[]"
            case ["map", inner]:
                return f"Entries<{self.request_type(row, inner)}>"
            case ["struct", name]:
                return {"Terminal": "boolean | ", "AuditLog": "Path | "}.get(name, "") + str(name)
            case ["enum", name]:
                return self.choices(name)
            case ["text"] if row["content"] == "bytes":
                return "Data"
        return (PLAIN | {"path": "Path", "Duration": "Time", "ByteSize": "Size"}).get(kind[0], str(kind[0]))

    def requests(self) -> str:
        names = ", ".join(sorted(["Data", "Entries", "Path", "Size", "Time", *CALLBACKS]))
        text = f'import type {{ {names} }} from "../types.js";\n\n'
        for name in self.reachable(REQUESTS):
            members = [
                (f"{camel_case(row['key'])}?: {self.request_type(row, row['type'])} | undefined", row["help"])
                for row in self.structs[name]
            ]
            text += interface(name, members)
        return text.rstrip() + "\n"

    def value_type(self, row: Row, kind: Type) -> str:
        match kind:
            case ["optional", inner]:
                return f"{self.value_type(row, inner)} | null"
            case ["list", inner]:
                return f"ReadonlyArray<{self.value_type(row, inner)}>"
            case ["map", inner]:
                return f"Readonly<Record<string, {self.value_type(row, inner)}>>"
            case ["struct", name]:
                return RENAMED.get(name, str(name))
            case ["enum", name]:
                return self.choices(name)
            case ["text"]:
                return {"bytes": "Buffer", "optional_label": "string | null"}.get(row["content"], "string")
        return (PLAIN | {"Duration": "number", "Date": "Date"})[kind[0]]

    @staticmethod
    def name_in_value(row: Row) -> str:
        """As in Python, `stdout` is left free for the text."""
        return camel_case(row.get("name") or row["key"])

    def values(self) -> str:
        text = ""
        for name in self.reachable(VALUES):
            members = [
                (f"readonly {self.name_in_value(row)}: {self.value_type(row, row['type'])}", row["help"])
                for row in self.structs[name]
            ]
            text += interface(name, members)
        return text.rstrip() + "\n"

    def layout(self, row: Row, kind: Type) -> object:
        match kind:
            case ["optional", inner]:
                return self.layout(row, inner)
            case ["list" | "map" as container, inner]:
                return {container: self.layout(row, inner)}
            case ["struct", name]:
                return {"struct": name}
            case ["text"] if row["content"] == "bytes":
                return "bytes"
            case ["path" | "ReadPath"]:
                return "path"
            case ["Date"]:
                return "date"
        return "callback" if kind[0] in CALLBACKS else "plain"

    def layouts(self) -> str:
        text = 'import type { Field } from "../types.js";\n\n'
        text += "export const STRUCTS = {\n"
        for name in self.reachable(REQUESTS):
            text += f"  {name}: [\n"
            for row in self.structs[name]:
                field = {"key": row["key"], "name": camel_case(row["key"])}
                text += f"    {json.dumps(field | {'layout': self.layout(row, row['type'])})},\n"
            text += "  ],\n"
        return text + "} satisfies Record<string, Field[]>;\n"

    def readers(self) -> str:
        """An object literal is several times as fast as a loop over a layout, which a short call notices."""
        text = 'import type { StructReader } from "../types.js";\n\n'
        text += "export const READERS = {\n"
        for name in self.reachable(VALUES):
            text += f"  {name}: (given, reader, prefix) => ({{\n"
            for row in self.structs[name]:
                value, layout = f"given.{row['key']}", self.layout(row, row["type"])
                if layout not in ("plain", "path", {"list": "plain"}):
                    value = f'reader.convert({value}, {json.dumps(layout)}, prefix + "{row["key"]}")'
                text += f"    {self.name_in_value(row)}: {value},\n"
            text += "  }),\n"
        text += "} satisfies Record<string, StructReader>;\n\n"
        names = [self.name_in_value(row) for row in self.structs["Result"]]
        return text + f"export const RESULT_FIELDS = {json.dumps(names)} as const;\n"
