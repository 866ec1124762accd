"""Turns `python -u -B main.py` into a template: an interpreter that each warm call is a fork of.

It runs as the template's main.py, in a namespace of its own. When it is done it raises an
exception, so that native.cpp is called as sys.excepthook with no Python frame beneath it. Each
fork returns there, and runs the call's own main.py as the interpreter would have.

In an image, each spare runs this in an interpreter of its own, which takes one call and never forks.
"""

import sys

if sys.implementation.name != "cpython" or sys.hexversion < 0x030A0000:
    sys.exit("the warm path needs CPython 3.10 or later")

COLD_MODULES = frozenset(sys.modules)

import _io
import _thread
import _weakref
import atexit
import ctypes
import gc
import os
import time
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The program may replace built-ins. Functions defined from here on keep these.
OWN_BUILTINS = globals()["__builtins__"] = dict(vars(sys.modules["builtins"]))

NATIVE: str = globals()["native"]
PRELOAD: list[str] = globals()["preload"].split()
WORKSPACE = os.getcwd()

# These clean up after a dead object, and do nothing that a program could see.
HARMLESS_CALLBACK_MODULES = frozenset({"weakref", "_weakrefset", "importlib._bootstrap"})


class Hooks:
    """What native.cpp calls, in the order of this class."""

    # native.cpp supplies these.
    has_descriptors_from: "Callable[[int], int]"
    libraries_ever_loaded: "Callable[[], int]"
    exit_process: "Callable[[object, bool], None]"
    """The flag is whether to run the exit handlers of C libraries."""
    chain: "Callable[[object, object, object], object]"
    """Makes a function that adds no frame. For a name in the dict it calls the first function, and if there
    is no result from that, the second."""

    def __init__(self) -> None:
        self.is_for_one_call: bool = globals()["is_for_one_call"]
        self.plain_libraries = 0
        self.variables_read: set[str] = set()
        self.main_names = dict(vars(sys.modules["__main__"]))
        self.forgets_file_first = False
        # native.cpp sets and calls these as the program ends, when a tracer would see any Python of ours.
        self.exit_code: object = NotImplemented
        self.unregister_at_exit = types.MethodType(atexit.unregister, self.at_exit)
        self.frozen_objects = 0
        self.may_exit_early = False
        # Made now, since a new file would rule out an early exit.
        self.spare_stdin = _io.FileIO(0, "rb", closefd=False)

    # In the template.

    def prepare(self) -> bytes:
        """Returns what is wrong with the preloaded modules, or nothing."""
        sys.excepthook = sys.__excepthook__
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        for name in sys.modules.keys() - COLD_MODULES:
            del sys.modules[name]
        # The exception that brought us here keeps the first __main__ alive, and so would all put in it.
        main = type(sys)("__main__")
        vars(main).update(self.main_names)
        # Later releases of 3.13 and up take __file__ away before they report an exception, and not after.
        self.forgets_file_first = "__file__" not in vars(sys.modules["__main__"])
        sys.modules["__main__"] = main
        self.may_exit_early = atexit._ncallbacks() == 0  # It would cut off the handlers before ours.
        atexit.register(self.at_exit)
        if not self.is_for_one_call:
            self.cache_modules()
        self.plain_libraries = self.libraries_ever_loaded()
        for name in PRELOAD:
            if fault := self.preload(name):
                return f'preload "{name}": {fault}'.encode(errors="replace")
        # A cell has its own workspace, and may have inputs where the template has nothing.
        for path, finder in list(sys.path_importer_cache.items()):
            if finder is None or path.startswith(WORKSPACE):
                del sys.path_importer_cache[path]
        sys.path_importer_cache[f"{WORKSPACE}/main.py"] = None
        gc.collect()
        gc.freeze()  # A collection in a fork would otherwise copy every page.
        self.frozen_objects = gc.get_freeze_count()
        return b""

    def cache_modules(self) -> None:
        path = f"{os.path.dirname(NATIVE)}/module_cache.py"
        names = {"__builtins__": OWN_BUILTINS}
        with open(path, "rb") as source:
            exec(compile(source.read(), path, "exec"), names)
        cache = eval("ModuleCache()", names)
        # Every import of a module that is not in sys.modules goes through this function.
        importer = vars(sys.modules["_frozen_importlib"])
        importer["_find_and_load"] = self.chain(cache.bundles, cache.take, importer["_find_and_load"])
        cache.fill()

    def preload(self, name: str) -> str | None:
        variables_read = self.variables_read
        plain = type(os.environ)

        def note_variable(environment: os._Environ[str], key: str) -> str:
            variables_read.add(str(key))
            return plain.__getitem__(environment, key)

        os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": note_variable})
        try:
            __import__(name)
        except BaseException as error:
            return f"{type(error).__name__}: {error} (in {sys.executable})"
        finally:
            os.environ.__class__ = plain
        if fault := unfit_to_fork(self.has_descriptors_from(4)):
            return f"it {fault}, which forks cannot share. Import it in the code instead"
        return None

    def modules(self) -> bytes:
        names = {name.partition(".")[0] for name in sys.modules.keys() - COLD_MODULES}
        return os.fsencode("\n".join(names))

    def variables(self) -> bytes:
        return os.fsencode("\n".join(self.variables_read))

    # In a fork, before its call.

    def reseed(self) -> None:
        """The random module notices a fork by itself; these do not."""
        if threading := sys.modules.get("threading"):
            threading.main_thread()._set_native_id()
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        if torch := sys.modules.get("torch"):
            torch.seed()

    def warm_up_globals(self) -> dict[str, object]:
        return {"out": sys.__stdout__}

    def warm_up_exit(self) -> None:
        if scan := sys.modules.get("agentbox_scan"):
            scan.warm_up()
        has_finalizers(gc.get_objects())
        self.has_nothing_to_tear_down()
        self.may_have_native_handlers()

    # In a fork, with its call.

    def name_whole_path(self) -> None:
        """For a call that starts outside its workspace."""
        sys.argv[0] = sys.orig_argv[-1] = f"{WORKSPACE}/main.py"

    def move_to(self, script: bytes) -> None:
        """For a cell whose workspace is not where the template's is."""
        path = os.fsdecode(script)
        main = vars(sys.modules["__main__"])
        main["__file__"] = main["__loader__"].path = path
        sys.path[:] = [os.path.dirname(path) if entry == WORKSPACE else entry for entry in sys.path]
        if (site := sys.modules.get("site")) and site.USER_BASE:
            vars(site).update(USER_BASE=None, USER_SITE=None)
            site.getusersitepackages()
        if tempfile := sys.modules.get("tempfile"):
            vars(tempfile)["tempdir"] = None

    def reopen_stdin(self) -> None:
        """Each layer has noted that the template's was a pipe, and would refuse to seek in a file."""
        text = sys.__stdin__
        assert isinstance(text, _io.TextIOWrapper) and isinstance(text.buffer, _io.BufferedReader)
        buffer, raw = text.buffer, self.spare_stdin
        _io.FileIO.__init__(raw, 0, "rb", closefd=False)
        vars(raw)["name"] = "<stdin>"
        _io.BufferedReader.__init__(buffer, raw)
        _io.TextIOWrapper.__init__(
            text, buffer, text.encoding, text.errors, "\n", text.line_buffering, text.write_through
        )

    def set_variable(self, assignment: bytes) -> None:
        name, _, value = assignment.partition(b"=")
        os.environb[name] = value
        if name == b"TZ":
            time.tzset()

    def at_exit(self) -> None:
        """Skips the interpreter's teardown, unless the program could see it."""
        if "gc" in sys.modules and gc.get_freeze_count() > self.frozen_objects:
            return  # The program has frozen objects of its own, which nothing here can see.
        code = 0 if self.exit_code is None else self.exit_code
        is_plain = type(code) is int and 0 <= code <= 255
        if is_plain and self.may_exit_early and self.has_nothing_to_tear_down():
            self.exit_process(code, self.may_have_native_handlers())
        gc.unfreeze()  # What the program put in a preloaded module must be collected too.

    def may_have_native_handlers(self) -> bool:
        return self.libraries_ever_loaded() > self.plain_libraries or "_ctypes" in sys.modules

    def has_nothing_to_tear_down(self) -> bool:
        try:
            if _thread._count() > 0 or self.has_descriptors_from(3) or has_finalizers(gc.get_objects()):
                return False
            for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                if stream is not None:
                    stream.flush()
        except Exception:
            return False
        return True


def unfit_to_fork(has_open_files: int) -> str | None:
    if has_open_files:
        return "leaves a file open"
    # OpenBLAS stops its threads at a fork, and starts them again when it next needs them.
    if len(os.listdir("/proc/self/task")) > 1 and _thread._count() == 0:
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    for _ in range(100):  # A thread that was joined can take a moment to leave /proc.
        if len(os.listdir("/proc/self/task")) == 1:
            break
        time.sleep(0.01)
    else:
        return "leaves a thread running"
    with open("/proc/self/smaps", "rb") as maps:
        if any(line.startswith(b"VmFlags:") and b" sh " in line for line in maps):
            return "maps shared memory"
    return None


def has_finalizers(objects: list[object]) -> bool:
    kinds = {
        kind
        for kind in set(map(type, objects))
        if hasattr(kind, "__del__") or issubclass(kind, _weakref.ref) or kind in PROXIES
    }
    return bool(kinds) and any(has_visible_finalizer(each) for each in objects if type(each) in kinds)


def has_visible_finalizer(thing: object) -> bool:
    kind = type(thing)
    if kind is _io.StringIO or kind is _io.BytesIO:
        return False
    if kind in FILES:
        return not getattr(thing, "closed", False)
    if kind is types.GeneratorType:
        return getattr(thing, "gi_frame", None) is not None
    if issubclass(kind, _weakref.ref) and not hasattr(kind, "__del__"):
        callback = getattr(thing, "__callback__", None)
        is_abc_cache = type(callback) is type(len) and getattr(callback, "__name__", "") == "_destroy"
        module = getattr(callback, "__module__", None)
        return not (callback is None or is_abc_cache or module in HARMLESS_CALLBACK_MODULES)
    return True


PROXIES = (_weakref.ProxyType, _weakref.CallableProxyType)
FILES = (_io.FileIO, _io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom, _io.TextIOWrapper)


def enter_native_code() -> None:
    native = ctypes.PyDLL(NATIVE)
    serve = native.agentbox_serve
    serve.argtypes = [ctypes.py_object] * 4
    sys.excepthook = types.MethodType(serve, Hooks())  # It adds no frame, as a lambda would.
    raise RuntimeError("the template did not take over")


enter_native_code()
