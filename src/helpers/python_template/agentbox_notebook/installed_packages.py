"""Brings a running interpreter up to date with what has been installed in the session."""

import os
import site
import sys
from types import FunctionType, ModuleType


def load_new(folder: str, seen: "dict[str, int]") -> None:
    """`seen` has the time of each entry of the folder, as of the last call."""
    for finder in sys.meta_path:
        getattr(finder, "invalidate_caches", int)()
    times = {entry.name: entry.stat(follow_symlinks=False).st_mtime_ns for entry in os.scandir(folder)}
    new = sorted(name for name in times if times[name] != seen.get(name) and not name.startswith("_agentbox"))
    seen.update(times)
    for name in new:
        if name.endswith(".pth"):
            load_path_file(folder, name)
    replace_imported(folder, {name.partition(".")[0] for name in new})


def load_path_file(folder: str, name: str) -> None:
    before = sys.path[:]
    site.addpackage(folder, name, set(before))
    if folder in before:  # As at start-up, what it adds comes before the caller's packages.
        added = [each for each in sys.path[len(before) :] if each not in before]
        sys.path[:] = [each for each in sys.path if each not in added]
        after = sys.path.index(folder) + 1
        sys.path[after:after] = added


def replace_imported(folder: str, names: "set[str]") -> None:
    """Forgets the caller's version of each package, if nothing uses it. `preload` may have imported it."""
    replaced = {name for name in names if is_replaced(folder, name)}
    in_use: set[str] = set()
    while more := (replaced - in_use) & packages_used_outside(replaced - in_use):
        in_use |= more
    for name in list(sys.modules):
        if top_of(name) in replaced - in_use:
            del sys.modules[name]
    for name in sorted(in_use):
        print(
            f"{name} was imported before another version was installed, so this interpreter keeps the old"
            " one. To use the new one, run a script with python3.",
            file=sys.stderr,
        )


def is_replaced(folder: str, name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    if not isinstance(file, str) or file.startswith(f"{folder}/"):
        return False
    spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name)
    return bool(spec and spec.origin and spec.origin.startswith(f"{folder}/"))


def packages_used_outside(packages: "set[str]") -> "set[str]":
    """Where the variables of all other modules come from, those of the steps included."""
    return {
        top_of(origin_of(value))
        for name, module in list(sys.modules.items())
        if packages and top_of(name) not in packages and issubclass(type(module), ModuleType)
        for value in list(variables_of(module).values())
    }


def variables_of(module: object) -> "dict[str, object]":
    """Unlike `vars`, it leaves a lazy module unloaded."""
    variables: dict[str, object] = object.__getattribute__(module, "__dict__")
    return variables


def origin_of(value: object) -> object:
    if issubclass(type(value), ModuleType):
        return variables_of(value).get("__name__")
    is_defined = issubclass(type(value), (type, FunctionType, type(len)))
    return getattr(value if is_defined else type(value), "__module__", None)


def top_of(name: object) -> str:
    return name.partition(".")[0] if isinstance(name, str) else ""
