"""Python, through its own parser. One pass from the top follows aliases and folds constants."""

from __future__ import annotations

import ast
import base64
import importlib.util
import math
import warnings
from collections.abc import Iterator
from typing import Any

from agentbox_notebook import syntax

from . import notebook
from . import python_names as known
from .commands import read_command
from .facts import UNKNOWN, Facts, UnparsedError

_LONGEST_VALUE = 4096
_LEAVES = (ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def decoded(source: bytes) -> str:
    """As Python reads a file: a coding line can change what the bytes mean."""
    try:
        return importlib.util.decode_source(source) if b"coding" in source else source.decode()
    except (SyntaxError, ValueError, LookupError):
        return source.decode(errors="replace")


def _is_network(name: str) -> bool:
    parts = name.split(".")
    prefixes = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
    return (
        known.OFFLINE.isdisjoint(prefixes)
        and not known.NETWORK.isdisjoint(prefixes)
        and not parts[-1].isupper()
    )


def _inside(loop: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each node that the loop runs, and whether a break there would end this loop."""
    waiting = [(child, True) for child in ast.iter_child_nodes(loop)]
    while waiting:
        node, is_own = waiting.pop()
        yield node, is_own
        if not isinstance(node, _SCOPES):
            is_own = is_own and not isinstance(node, ast.For | ast.While)
            waiting += [(child, is_own) for child in ast.iter_child_nodes(node)]


class Reader:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.aliases: dict[str, str] = {}
        self.starred: list[str] = []
        self.values: dict[str, Any] = {}
        self.network_imports: dict[str, int] = {}
        self.loops = 0

    def read(self, tree: ast.Module) -> None:
        # A function's body runs after the imports and constants below it.
        for node in sorted(tree.body, key=lambda each: isinstance(each, (*_SCOPES, ast.ClassDef))):
            self.visit(node)
        for name, line in self.network_imports.items():
            self.facts.add("network", line, name)

    def read_part(self, source: str, line: int) -> None:
        """Code that a magic runs, with the same variables."""
        self.visit(ast.increment_lineno(_parsed(source), line - 1))

    def visit(self, node: ast.AST) -> None:
        is_loop = isinstance(node, ast.While | ast.For)
        self.loops += is_loop
        for field in node._fields:
            value = getattr(node, field, None)
            for child in value if type(value) is list else (value,):
                if isinstance(child, ast.AST) and not isinstance(child, _LEAVES):
                    self.visit(child)
        self.loops -= is_loop
        if handler := _HANDLERS.get(type(node)):
            handler(self, node)

    def name_of(self, node: ast.AST) -> str:
        """The whole dotted name that an expression stands for, or nothing."""
        if isinstance(node, ast.Name):
            if node.id in self.aliases:
                return self.aliases[node.id]
            for name in (f"{module}.{node.id}" for module in self.starred):
                if name in _STARRED or name.startswith(known.EXEC_PREFIXES):
                    return name
            return node.id if node.id in _BUILT_IN else ""
        if isinstance(node, ast.Attribute):
            return self.member(self.name_of(node.value), node.attr)
        if isinstance(node, ast.Call) and not node.args:
            return notebook.SHELL if self.name_of(node.func).endswith("get_ipython") else ""
        if isinstance(node, ast.Call):
            function = self.name_of(node.func)
            if function in known.IMPORTERS and isinstance(module := self.value_of(node.args[0]), str):
                return (
                    module.partition(".")[0]
                    if function == "__import__" and len(node.args) + len(node.keywords) == 1
                    else module
                )
            if (
                function == "getattr"
                and len(node.args) > 1
                and isinstance(name := self.value_of(node.args[1]), str)
            ):
                return self.member(self.name_of(node.args[0]), name)
        return ""

    @staticmethod
    def member(owner: str, name: str) -> str:
        return name if owner in ("builtins", "__builtins__") else owner and f"{owner}.{name}"

    def value_of(self, node: ast.AST) -> Any:
        """A number, a list, or text in which UNKNOWN stands for what cannot be told. Else None."""
        if isinstance(node, ast.Constant):
            return node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
        if isinstance(node, ast.Name):
            return self.values.get(node.id)
        if isinstance(node, ast.List | ast.Tuple):
            return [self.value_of(each) for each in node.elts[:100]]
        if isinstance(node, ast.JoinedStr):
            return "".join(
                self.text_of(part.value if isinstance(part, ast.FormattedValue) else part)
                for part in node.values
            )[:_LONGEST_VALUE]
        if isinstance(node, ast.BinOp):
            return self.fold(self.value_of(node.left), node.op, self.value_of(node.right))
        if isinstance(node, ast.Attribute):
            return "python" if self.name_of(node) == "sys.executable" else None
        return self.value_of_call(node) if isinstance(node, ast.Call) else None

    def text_of(self, node: ast.AST) -> str:
        return value if isinstance(value := self.value_of(node), str) else UNKNOWN

    def value_of_call(self, node: ast.Call) -> Any:
        name = self.name_of(node.func)
        if name in known.JOINERS and node.args:
            path = ""
            for part in map(self.text_of, node.args):
                path = self.fold(path, ast.Div(), part) if path else part
            return path
        if name == "pathlib.Path.home":
            return "~"
        if (name in known.SAME_PATH or name == "int") and node.args:
            return self.value_of(node.args[0])
        if name == "base64.b64decode" and node.args:
            try:
                return base64.b64decode(self.text_of(node.args[0])).decode()
            except ValueError:
                return None
        if isinstance(node.func, ast.Attribute) and isinstance(owner := self.value_of(node.func.value), str):
            if node.func.attr in ("decode", "encode", "expanduser", "resolve", "strip"):
                return owner
            if node.func.attr == "split" and not node.args:
                return owner.split()
            if node.func.attr == "format":
                return owner.partition("{")[0] + UNKNOWN
        return None

    @staticmethod
    def fold(left: Any, operator: ast.operator, right: Any) -> Any:
        if isinstance(left, int | float) and isinstance(right, int | float):
            try:
                if isinstance(operator, ast.Mult):
                    return float(left) * right
                if isinstance(operator, ast.Pow):
                    return math.pow(left, right)
                if isinstance(operator, ast.LShift):
                    return left * math.pow(2, right)
            except (OverflowError, ValueError):
                return math.inf
            return None
        if isinstance(operator, ast.Add) and isinstance(left, list):
            return (left + (right if isinstance(right, list) else [None]))[:100]
        if not isinstance(left, str) and not isinstance(right, str):
            return None
        left, right = (each if isinstance(each, str) else UNKNOWN for each in (left, right))
        if isinstance(operator, ast.Div):
            return (right if right.startswith("/") else f"{left}/{right}")[:_LONGEST_VALUE]
        if isinstance(operator, ast.Mod):
            return left.partition("%")[0] + UNKNOWN
        return (left + right)[:_LONGEST_VALUE] if isinstance(operator, ast.Add) else None

    def on_import(self, node: ast.Import | ast.ImportFrom) -> None:
        module = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        if isinstance(node, ast.ImportFrom) and node.level:
            return
        for alias in node.names:
            name = module if alias.name == "*" else self.member(module, alias.name) or alias.name
            if alias.name == "*":
                self.starred.append(module)
            elif module or alias.asname:
                self.aliases[alias.asname or alias.name] = name
            else:
                self.aliases[name.partition(".")[0]] = name.partition(".")[0]
            if _is_network(name):
                self.network_imports.setdefault(name, node.lineno)

    def on_attribute(self, node: ast.Attribute) -> None:
        if self.network_imports and (name := self.name_of(node)) in known.OFFLINE:
            self.network_imports.pop(name.rpartition(".")[0], None)  # Any other use has its own line.
        if node.attr in ("__subclasses__", "__globals__"):
            self.facts.add("obfuscation", node.lineno, node.attr)

    def on_assignment(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> None:
        if node.value is None:
            return
        value, name = self.value_of(node.value), self.name_of(node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Name):
                self.values[target.id] = value
                self.aliases[target.id] = name
            if isinstance(value, str):
                label = (
                    self.text_of(target.slice)
                    if isinstance(target, ast.Subscript)
                    else getattr(target, "id", getattr(target, "attr", ""))
                )
                self.facts.assignment(node.lineno, label, value)

    def on_constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            self.facts.string(node.lineno, node.value)

    def on_keyword(self, node: ast.keyword) -> None:
        if node.arg and isinstance(node.value, ast.Constant):
            self.facts.assignment(node.lineno, node.arg, self.text_of(node.value))

    def on_dict(self, node: ast.Dict) -> None:
        for key, value in zip(node.keys, node.values, strict=True):
            if isinstance(key, ast.Constant) and isinstance(value, ast.Constant):
                self.facts.assignment(value.lineno, self.text_of(key), self.text_of(value))

    def on_operation(self, node: ast.BinOp) -> None:
        if not isinstance(node.op, ast.Mult):
            return
        product: ast.expr = node
        size = 1.0
        while isinstance(product, ast.BinOp) and isinstance(product.op, ast.Mult):
            if not isinstance(factor := self.value_of(product.right), int | float):
                return
            size, product = size * min(factor, 1e30), product.left
        if isinstance(product, ast.Constant | ast.List) and isinstance(
            each := self.value_of(product), str | list
        ):
            self.facts.size(node.lineno, size * len(each) * (1 if isinstance(each, str) else 8))

    def on_while(self, node: ast.While) -> None:
        if not isinstance(node.test, ast.Constant) or not node.test.value:
            return
        for each, is_own in _inside(node):
            if isinstance(each, ast.Return | ast.Raise | ast.Yield | ast.YieldFrom) or (
                is_own and isinstance(each, ast.Break)
            ):
                return
            if isinstance(each, ast.Call) and self.name_of(each.func) in known.EXITS:
                return
        self.facts.add("loop", node.lineno, "while")

    def on_call(self, node: ast.Call) -> None:
        name, line, facts = self.name_of(node.func), node.lineno, self.facts
        arguments = [*node.args, *(each.value for each in node.keywords)]
        if not name and isinstance(node.func, ast.Attribute) and node.func.attr in known.PATH_METHODS:
            facts.path(line, self.text_of(node.func.value))
        if isinstance(node.func, ast.Attribute) and node.func.attr in known.SAVE_METHODS and arguments:
            facts.path(line, self.text_of(arguments[0]))
        if not name:
            return
        if _is_network(name):
            facts.add("network", line, name)
        elif name in known.FORKS:
            facts.add("fork" if self.loops else "subprocess", line, name)
        elif name in known.UNPACKERS:
            facts.add("obfuscation", line, name)
        elif arguments:
            self.on_call_with(name, arguments, line)

    def on_call_with(self, name: str, arguments: list[ast.expr], line: int) -> None:
        facts, first = self.facts, self.value_of(arguments[0])
        text = first if isinstance(first, str) else UNKNOWN
        if name.startswith(notebook.SHELL):
            notebook.read_call(
                name.rpartition(".")[2], [self.text_of(each) for each in arguments], line, self
            )
        elif name in known.SHELLS or name in known.STARTERS or name.startswith(known.EXEC_PREFIXES):
            facts.add("subprocess", line, name)
            if name.startswith(known.EXEC_PREFIXES):
                values = [
                    each
                    for value in map(self.value_of, arguments)
                    for each in (value if isinstance(value, list) else [value])
                ]
                first = values[name.startswith("os.") + name.startswith("os.spawn") :]
            if isinstance(first, list):
                read_command([each if isinstance(each, str) else UNKNOWN for each in first], line, facts)
            else:
                facts.nested(line, text, "bash")
        elif name in known.INSTALLERS:
            read_command(
                ["pip", *map(str, first)] if isinstance(first, list) else ["pip", "install"], line, facts
            )
        elif (
            name in known.OPENERS
            or name in known.TWO_PATHS
            or name.startswith(("pandas.read_", "polars.read_"))
        ):
            for path in map(self.text_of, arguments[: 1 + (name in known.TWO_PATHS)]):
                facts.path(line, path)
                if path.startswith(("http://", "https://", "ftp://", "s3://")):
                    facts.add("network", line, name)
        elif name in known.RUNNERS:
            if not isinstance(arguments[0], ast.Constant):
                facts.add("obfuscation", line, f"{name} of computed text")
            if UNKNOWN not in text:
                facts.nested(line, text.strip(), "python")
        elif name in known.IMPORTERS:
            if not isinstance(arguments[0], ast.Constant):
                facts.add("obfuscation", line, "a module whose name is computed")
            if _is_network(text):
                facts.add("network", line, text)
        elif name == "getattr" and len(arguments) > 1 and not isinstance(arguments[1], ast.Constant):
            if self.name_of(arguments[0]) in (
                "os",
                "subprocess",
                "builtins",
                "__builtins__",
                "socket",
                "sys",
            ):
                facts.add("obfuscation", line, "a function whose name is computed")
        elif (name in known.DECODERS and len(text) >= 100) or (
            name == "codecs.decode" and self.text_of(arguments[-1]).startswith("rot")
        ):
            facts.add("obfuscation", line, f"encoded text for {name}")
        elif name in known.BYTES_FOR_EACH or (
            name == "list" and self.name_of(getattr(arguments[0], "func", arguments[0])) == "range"
        ):
            sides = (
                [self.value_of(each) for each in getattr(arguments[0], "args", [])[:2]][-1:]
                if name == "list"
                else first
            )
            sides = sides if isinstance(sides, list) and not name.startswith("byte") else [sides]
            if all(isinstance(side, int | float) for side in sides):
                facts.size(
                    line,
                    math.prod(float(min(side, 1e30)) for side in sides) * known.BYTES_FOR_EACH.get(name, 36),
                )


_BUILT_IN = (
    {"open", "getattr", "str", "int", "list", "range", "bytes", "bytearray", "__import__", "__builtins__"}
    | {
        "get_ipython",
        "os",
        "pip",
        "subprocess",
        "sys",
    }  # An earlier step of a session may have imported them.
    | known.RUNNERS
    | known.EXITS
)
_STARRED = (
    known.SHELLS
    | known.STARTERS
    | known.FORKS
    | known.OPENERS
    | known.TWO_PATHS
    | known.JOINERS
    | known.DECODERS
)
_HANDLERS: dict[type, Any] = {
    ast.Import: Reader.on_import,
    ast.ImportFrom: Reader.on_import,
    ast.Attribute: Reader.on_attribute,
    ast.Assign: Reader.on_assignment,
    ast.AnnAssign: Reader.on_assignment,
    ast.NamedExpr: Reader.on_assignment,
    ast.Constant: Reader.on_constant,
    ast.keyword: Reader.on_keyword,
    ast.Dict: Reader.on_dict,
    ast.BinOp: Reader.on_operation,
    ast.While: Reader.on_while,
    ast.Call: Reader.on_call,
}


def _parsed(source: str) -> ast.Module:
    """As a session's interpreter parses it."""
    try:
        try:
            return ast.parse(source)
        except SyntaxError:
            return ast.parse(syntax.to_python(source))
    except (SyntaxError, ValueError) as error:
        raise UnparsedError(getattr(error, "lineno", None) or 1, getattr(error, "msg", str(error))) from None


def read(source: str, facts: Facts) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        Reader(facts).read(_parsed(source))
