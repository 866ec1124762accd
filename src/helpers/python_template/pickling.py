"""Pickles what a session's steps have defined, for another interpreter of the same Python.

pickle only names a function or class, for the other side to import. Those of the steps cannot be imported, so
they are packed whole. variables.py follows this source in one module, which both interpreters load.
"""

import abc
import dataclasses
import enum
import functools
import importlib
import marshal
import pickle
import sys
import types
import typing
from typing import Any

if typing.TYPE_CHECKING:
    Reduction = tuple[Any, ...]

FUNCTION_FIELDS = "__defaults__ __kwdefaults__ __dict__ __module__ __qualname__ __doc__"
LruCache = type(functools.lru_cache(len))
# dataclasses compares these by identity.
MARKS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if type(value).__module__ == "dataclasses" and not isinstance(value, type)
}


def is_importable(thing: Any, name: str) -> bool:
    found: Any = sys.modules.get(module := getattr(thing, "__module__", None) or "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is thing and module != "__main__"


def module_variables(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def make_function(code: types.CodeType, module: str | None, name: str, closure: Any) -> Any:
    return types.FunctionType(code, module_variables(module) if module else {}, name, None, closure)


def fill_function(function: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    fields, variables = state
    function.__globals__.update(variables)
    for name, value in fields.items():
        setattr(function, name, value)


def names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(each) for each in code.co_consts if type(each) is type(code)))


def annotations_of(thing: Any) -> dict[str, Any]:
    """From Python 3.14 they are worked out only now, and may name what does not exist."""
    try:
        return {"__annotations__": thing.__annotations__}
    except NameError:
        return {}


def reduce_function(function: Any) -> Reduction:
    """A step's function uses the new interpreter's variables. A generated one takes its own along."""
    scope = function.__globals__
    module = scope.get("__name__")
    if getattr(sys.modules.get(module), "__dict__", None) is not scope:
        module = None
    variables = {} if module else {name: scope[name] for name in names_in(function.__code__) & scope.keys()}
    fields = {name: getattr(function, name) for name in FUNCTION_FIELDS.split()}
    fields.update(annotations_of(function))
    arguments = (function.__code__, module, function.__name__, function.__closure__)
    return make_function, arguments, (fields, variables), None, None, fill_function


def make_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[object]) -> None:
    [cell.cell_contents] = contents


def reduce_cell(cell: types.CellType) -> Reduction:
    try:
        return make_cell, (), (cell.cell_contents,), None, None, fill_cell
    except ValueError:  # It is empty.
        return make_cell, ()


def make_class(kind: Any, name: str, bases: tuple[type, ...], first: dict[str, Any]) -> Any:
    """The metaclass is passed over, since what it made is among the attributes."""
    return (abc.ABCMeta if issubclass(kind, abc.ABCMeta) else type).__new__(kind, name, bases, first)


def fill_class(made: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        type.__setattr__(made, name, value)


def reduce_class(given: type) -> Reduction:
    attributes = {
        name: value
        for name, value in vars(given).items()
        if name not in ("_abc_impl", "__annotate_func__", "__annotations_cache__")
        and not (
            type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType)
            and value.__objclass__ in (given, object)
        )
    }
    if vars(given).get("__annotate_func__"):
        attributes.update(annotations_of(given))
    first: dict[str, Any] = {
        name: attributes[name] for name in ("__module__", "__slots__", "__orig_bases__") if name in attributes
    }
    first["__qualname__"] = given.__qualname__
    return (
        make_class,
        (type(given), given.__name__, given.__bases__, first),
        attributes,
        None,
        None,
        fill_class,
    )


def make_member(kind: Any, base: Any, name: str, plain: tuple[object, ...]) -> Any:
    member = base.__new__(kind, *plain)
    vars(member)["_name_"] = name  # Its hash is that of its name.
    return member


def fill_attributes(thing: object, attributes: dict[str, Any]) -> None:
    vars(thing).update(attributes)


def reduce_member(member: Any) -> Reduction:
    """The usual way looks the member up in its class, which is not yet filled in."""
    base = type(member)._member_type_
    plain = () if base is object else base.__getnewargs__(member)
    return make_member, (type(member), base, member._name_, plain), vars(member), None, None, fill_attributes


def make_cached(function: Any, settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def make_cached_property(function: Any, name: str) -> Any:
    made = functools.cached_property(function)
    made.attrname = name
    return made


def make_type_variable(name: str, constraints: tuple[Any, ...], settings: dict[str, Any]) -> Any:
    return typing.TypeVar(name, *constraints, **settings)


def make_read_only(contents: dict[Any, Any]) -> Any:
    return types.MappingProxyType(contents)


def reduce_type_variable(variable: Any) -> Reduction:
    settings = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    return make_type_variable, (variable.__name__, variable.__constraints__, settings)


BY_TYPE: dict[type, Any] = {
    types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    types.CellType: reduce_cell,
    types.MappingProxyType: lambda view: (make_read_only, (dict(view),)),
    property: lambda each: (property, (each.fget, each.fset, each.fdel, each.__doc__)),
    classmethod: lambda each: (classmethod, (each.__func__,)),
    staticmethod: lambda each: (staticmethod, (each.__func__,)),
    functools.cached_property: lambda each: (make_cached_property, (each.func, each.attrname)),
}
UNLESS_IMPORTABLE: dict[type, Any] = {
    types.FunctionType: reduce_function,
    LruCache: lambda each: (make_cached, (each.__wrapped__, each.cache_parameters())),
    typing.TypeVar: reduce_type_variable,
    typing.NewType: lambda each: (typing.NewType, (each.__name__, each.__supertype__)),
}
UNNAMED_TYPES = {value: name for name, value in vars(types).items() if isinstance(value, type)}


def make_view(base: Any, shape: Any, kind: Any, offset: int, strides: Any, is_writable: bool) -> Any:
    view = type(base)(shape, kind, base.ravel("K"), offset, strides)
    view.flags.writeable = is_writable
    return view


def reduce_view(view: Any) -> Any:
    base = view.base
    if type(base) is not type(view) or view.dtype.hasobject or not base.flags.forc or not view.size:
        return NotImplemented
    offset = view.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    return make_view, (base, view.shape, view.dtype, offset, view.strides, view.flags.writeable)


class Pickler(pickle.Pickler):
    def __init__(self, file: Any, variables: set[int]) -> None:
        """A numpy view stays one if its id is in `variables`. Others may be pandas', which needs copies."""
        self.variables = variables
        super().__init__(file, 5)  # With this protocol, an array is written with no copy.

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if id(thing) in self.variables and (kind.__module__, kind.__name__) == ("numpy", "ndarray"):
            return reduce_view(thing)
        if kind in BY_TYPE:
            return BY_TYPE[kind](thing)
        if kind in UNLESS_IMPORTABLE:
            name = getattr(thing, "__qualname__", thing.__name__)
            return NotImplemented if is_importable(thing, name) else UNLESS_IMPORTABLE[kind](thing)
        if issubclass(kind, types.ModuleType) and sys.modules.get(thing.__name__) is thing:
            return importlib.import_module, (vars(thing)["__name__"],)
        if issubclass(kind, type) and not is_importable(thing, thing.__qualname__):
            if thing.__module__ == "builtins" and thing in UNNAMED_TYPES:
                return getattr, (types, UNNAMED_TYPES[thing])
            return NotImplemented if thing.__module__ == "builtins" else reduce_class(thing)
        if issubclass(kind, enum.Enum) and not is_importable(kind, kind.__qualname__):
            return reduce_member(thing)
        if id(thing) in MARKS:
            return getattr, (dataclasses, MARKS[id(thing)])
        return NotImplemented


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":  # Only the first interpreter has it.
            raise pickle.UnpicklingError(name)
        return super().find_class(module, name)
