"""Common modules of the standard library, executed once in the template and kept out of sight.

Importing `typing` takes longer than all the rest of a call. A program that imports a cached module
gets it at once, with the modules that it would have brought in, wherever a real import would have
found the same files. Until then, nothing of them is in sys.modules.
"""

import builtins
import os
import sys
from os import listdir  # The program may replace the one in os.

# Each follows those that it imports, so that they share one copy.
CACHED = """
    math itertools operator keyword reprlib types warnings copyreg collections collections.abc functools
    enum re contextlib typing
"""


class ModuleCache:
    def __init__(self) -> None:
        self.bundles: dict[str, dict[str, object]] = {}
        """For each name, all that importing it adds to sys.modules."""
        self.given: set[str] = set()
        self.top_names: set[str] = set()
        self.folders = self.standard_folders()
        self.importers = self.current_importers()

    def fill(self) -> None:
        for name in CACHED.split():
            before = set(sys.modules)
            try:
                if name in before or self.may_be_shadowed({name}):
                    continue
                __import__(name)
            except Exception:
                pass  # The program's own import will meet the same error.
            bundle = {each: sys.modules.pop(each) for each in list(sys.modules) if each not in before}
            self.given.clear()
            if name in bundle and all(map(self.is_standard, bundle.values())):
                self.bundles[name] = dict(bundle)
                self.top_names.update(each.partition(".")[0] for each in bundle)
        for name, modules in self.bundles.items():
            parent, _, child = name.rpartition(".")
            if parent in modules:  # It gains the attribute when the program imports the submodule.
                vars(modules[parent]).pop(child, None)

    def take(self, name: str, _importer: object) -> object:
        """Called for a cached module that is not in sys.modules. None lets the real import go on."""
        bundle = self.bundles[name]
        try:
            if name in sys.modules or not self.import_would_give(bundle):
                return None
        except Exception:  # The program, or the interpreter's teardown, has taken something apart.
            return None
        for each, module in bundle.items():
            if each not in self.given:
                self.given.add(each)
                sys.modules[each] = module  # type: ignore[assignment]
                if each in self.bundles and "." in each:
                    parent, _, child = each.rpartition(".")
                    setattr(bundle[parent], child, module)
        return bundle[name]

    def import_would_give(self, bundle: dict[str, object]) -> bool:
        for each, module in bundle.items():
            if sys.modules.get(each, self) is not (module if each in self.given else self):
                return False
        return self.current_importers() == self.importers and not self.may_be_shadowed(self.top_names)

    def may_be_shadowed(self, names: set[str]) -> bool:
        """Whether anything by one of these names lies on sys.path before the standard library."""
        unseen = set(self.folders)
        for entry in sys.path:
            if not unseen:
                break
            if type(entry) is not str:
                return True
            if entry in self.folders:
                unseen.discard(entry)
                continue
            try:
                if any(file.partition(".")[0] in names for file in listdir(entry or ".")):
                    return True
            except FileNotFoundError:
                pass
        return bool(unseen)

    def is_standard(self, module: object) -> bool:
        file = getattr(module, "__file__", None)
        return file is None or any(file.startswith(f"{folder}/") for folder in self.folders)

    @staticmethod
    def standard_folders() -> set[str]:
        library = os.path.dirname(os.__file__)
        return {entry for entry in sys.path if entry == library or entry.endswith("/lib-dynload")}

    @staticmethod
    def current_importers() -> tuple[object, ...]:
        return builtins.__import__, *sys.meta_path, *sys.path_hooks
