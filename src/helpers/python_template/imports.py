"""What a session's interpreter adds to Python's imports. kernel.py follows this source."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NOTEBOOK = "agentbox_notebook"
FUTURE_ANNOTATIONS = 0x1000000

# For each module, the function of agentbox_notebook that adjusts it.
ADJUSTMENTS = {
    "IPython": "real_ipython.adjust_package",
    "IPython.core.display": "real_ipython.adjust_display",
    "IPython.core.display_functions": "real_ipython.adjust_display",
    "IPython.display": "real_ipython.adjust_display",
    "PIL.Image": "libraries.adjust_pillow",
    "joblib.externals.loky.backend.context": "libraries.adjust_loky",
    "matplotlib": "figures.adjust_matplotlib",
    "matplotlib.figure": "figures.adjust_figure",
    "matplotlib.pyplot": "figures.adjust_pyplot",
    "matplotlib_inline.backend_inline": "figures.adjust_inline_backend",
    "multiprocessing.context": "libraries.adjust_multiprocessing",
    "multiprocessing.pool": "pools.adjust_pool",
    "pandas": "libraries.adjust_pandas",
    "pip": "commands.adjust_pip",
    "plotly.io._renderers": "libraries.adjust_plotly",
    "polars": "libraries.adjust_polars",
}


class Importer:
    """Finds agentbox_notebook, which is in no file of the cell, and adjusts libraries at their import."""

    def __init__(self, kernel: object, package: bytes, first_path: "list[str]") -> None:
        """`package` has the name of each file and then its text, each with a NUL after it."""
        parts = package.split(b"\0")
        self.sources = {name.decode()[:-3]: text for name, text in zip(parts[::2], parts[1::2])}  # noqa: B905
        self.kernel = kernel
        self.first_path = first_path
        self.finders_searched: object = None
        self.finders_under_top: list[object] = []
        self.machinery = sys.modules["_frozen_importlib"]
        self.path_finder = sys.modules["_frozen_importlib_external"].PathFinder

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in ADJUSTMENTS.keys() & sys.modules.keys():
            self.adjust(name, sys.modules[name])

    def load(self, name: str) -> "Any":
        """Returns a module of agentbox_notebook. The code may have replaced `__import__`."""
        return self.machinery._gcd_import(f"{NOTEBOOK}.{name}")

    def run_source(self, source: "str | bytes", module: object) -> None:
        """Runs code of our own. No file of the workspace shadows what it imports."""
        path, sys.path = sys.path, self.first_path[:]
        try:
            exec(compile(source, "<agentbox>", "exec", FUTURE_ANNOTATIONS), vars(module))
        finally:
            sys.path = path

    def adjust(self, name: str, module: object) -> None:
        file, _, function = ADJUSTMENTS[name].partition(".")
        try:
            getattr(self.load(file), function)(module)
        except AttributeError:  # It is another module of that name, or a version that we do not know.
            pass

    def find_spec(self, name: str, path: "Any", target: object = None) -> "Any":
        package, _, file = name.partition(".")
        if package == NOTEBOOK and (file or "__init__") in self.sources:
            return self.own_spec(name, file or "__init__")
        if name not in ADJUSTMENTS:
            return None
        spec = self.path_finder.find_spec(name, path)
        if spec and hasattr(spec.loader, "exec_module"):
            load = spec.loader.exec_module

            def load_and_adjust(module: "Any") -> None:
                load(module)
                if module.__name__ == name:  # A zip file has one loader for all its modules.
                    self.adjust(name, module)

            spec.loader.exec_module = load_and_adjust
        elif name == "IPython":
            return self.own_spec(name, "ipython_substitute")
        return spec

    def forget_listings(self, top: str) -> None:
        """Makes Python list the folders under `top` again, at the next import."""
        finders = sys.path_importer_cache
        # pandas alone adds a hundred finders, so they are searched only when they have changed.
        if self.finders_searched != (mark := (len(finders), [*finders.values()][-1:])):
            self.finders_searched = mark
            self.finders_under_top = [
                each for folder, each in list(finders.items()) if folder.startswith(top)
            ]
        for finder in self.finders_under_top:
            getattr(finder, "invalidate_caches", int)()

    def invalidate_caches(self) -> None:
        """Drops the substitute for IPython once the real one has been installed."""
        is_substituted = getattr(sys.modules.get("IPython"), "__loader__", None) is self
        if is_substituted and self.path_finder.find_spec("IPython"):
            for name in [name for name in sys.modules if name.partition(".")[0] == "IPython"]:
                del sys.modules[name]

    def own_spec(self, name: str, file: str) -> "Any":
        return self.machinery.ModuleSpec(name, self, loader_state=file, is_package="." not in name)

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "Any") -> None:
        if module.__name__ == NOTEBOOK:
            module.kernel = self.kernel
        self.run_source(self.sources[module.__spec__.loader_state], module)
