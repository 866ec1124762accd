"""The interpreter of a session. It runs one step at a time in __main__, which keeps its variables.

Its standard input is at first a socket from init, which sends four descriptors for each step: the standard
streams and a side stream to the host. It answers with one byte, the step's exit code. One descriptor alone
asks for a fork, and brings the source of copies.py.

The side stream has named frames. The host sends cwd, env and tool, then source, and then return or raise for
each tool that is called. After call, the source is a helper module, and that function of it is the step. The
interpreter sends value; name, message and traceback for an error; display or update with an id, then a form
for each MIME type; clear; wait, which the host answers with seen; and tool. In a form or tool frame, a NUL
separates the name from the rest.

_frames.py, signals.py, imports.py and session_packages.py are put in front of this source.
"""

import sys

del sys.path[0]  # A file in the current folder must not shadow the modules imported below.

import _ast
import _signal  # type: ignore[import-not-found,unused-ignore]
import _socket
import _thread
import builtins
import io
import linecache
import os
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from imports import FUTURE_ANNOTATIONS, NOTEBOOK, Importer
    from session_packages import SessionPackages
    from signals import SignalGuard

    from agentbox._frames import encode_frame, parse_heading

FIRST_PATH = sys.path[:]
WORKSPACE = os.getcwd()
sys.path[:0] = ["", WORKSPACE]  # The first is the current folder.

IS_COROUTINE = 0x80
MOST_WAITS = 1000
DISPLAYS_OF_FORKS = f"{os.environ.get('TMPDIR', '/tmp')}/.agentbox-displays"


class ToolError(Exception):
    """The host's function failed."""


class SideStream:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)
        self.socket.settimeout(None)  # The code may have set a default.
        self.reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self.lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
        self.tool_calls = 0
        self.waits = 0

    def send(self, *frames: "tuple[str, str | bytes]") -> None:
        pieces = []
        for kind, content in frames:
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            pieces.append(encode_frame(kind, data))
        with self.lock:
            # What is printed after a display must not reach the host before it.
            waits = self.waits < MOST_WAITS and any(kind == "display" for kind, _ in frames)
            self.waits += waits
            self.socket.sendall(b"".join(pieces) + encode_frame("wait", b"") * waits)
            while waits and self.receive()[0] != "seen":
                pass

    def receive(self) -> "tuple[str, str]":
        kind, size = parse_heading(self.reader.readline())
        return kind, self.reader.read(size).decode(errors="surrogateescape")


class Kernel:
    def __init__(self) -> None:
        self.init = _socket.socket(fileno=os.dup(0))
        self.pid = os.getpid()
        self.variables = vars(sys.modules["__main__"])
        self.variables.pop("__file__", None)
        self.side: SideStream | None = None
        self.steps = 0
        self.interrupted_steps: set[int] = set()
        self.future_flags = 0
        self.loop: Any = None
        self.is_in_step = False
        self.workspace = WORKSPACE
        self.packages = SessionPackages()  # These two change the environment.
        self.large_allocations = os.environ.pop("AGENTBOX_LARGE_ALLOCATIONS", "")
        os.environ.setdefault("PYTHONUNBUFFERED", "1")  # Or a worker's output comes late, or is lost with it.
        self.first_environment = dict(os.environ)
        self.helpers: dict[str, Any] = {}
        self.helper_call = ""
        self.moment: Any = None  # Set only in a copy that waits in a checkpoint.
        self.notice = ""  # For the next step.
        self.last_values: list[object] = ["", "", ""]
        self.show_figures: Callable[[], None] = lambda: None  # figures.py replaces it.
        self.displays_of_forks = DISPLAYS_OF_FORKS
        self.has_forked = False
        os.register_at_fork(after_in_parent=lambda: setattr(self, "has_forked", True))
        sys.argv[:] = [""]
        vars(builtins).update(display=display, ToolError=ToolError, _="", __="", ___="")
        self.get_ipython = get_ipython
        self.signals = SignalGuard(lambda: self.is_in_step or self.is_a_fork())
        self.importer = Importer(self, globals()["PACKAGE"], FIRST_PATH)

    def prepare(self) -> None:
        self.importer.install()
        if self.large_allocations:
            try:
                self.importer.load("large_allocations").refuse_large_allocations(self.large_allocations)
            except ImportError:  # An image's Python may lack ctypes.
                pass

    def is_a_fork(self) -> bool:
        return os.getpid() != self.pid

    def serve(self) -> None:
        modules = 0
        while True:
            # A module in C may set its own handler as it is imported, which getsignal does not show.
            if _signal.getsignal(_signal.SIGINT) is not interrupt or modules != len(sys.modules):
                _signal.signal(_signal.SIGINT, interrupt)
                modules = len(sys.modules)
            if not (descriptors := self.receive_descriptors()):
                return
            *streams, side = descriptors
            if not streams:
                self.fork(SideStream(side))
                continue
            for number, stream in enumerate(streams):
                if stream == number:
                    os.set_inheritable(number, True)
                else:
                    os.dup2(stream, number)
                    os.close(stream)
            sys.stdin = open(0, closefd=False)  # noqa: SIM115
            for number, name in ((1, "stdout"), (2, "stderr")):
                if getattr(getattr(sys, name), "closed", False):
                    raw = io.FileIO(number, "w", closefd=False)
                    setattr(sys, name, io.TextIOWrapper(raw, errors="backslashreplace", write_through=True))
            if self.notice:
                os.write(2, self.notice.encode(errors="replace"))
                self.notice = ""
            self.side = SideStream(side)
            code = self.take_step(self.side)
            for output in (sys.stdout, sys.stderr):
                try:
                    output.flush()
                except Exception:
                    pass
            if self.is_a_fork():
                os._exit(code)  # The code has forked, and this is its child.
            self.side.socket.close()
            self.side = None
            self.init.send(bytes([code]))

    def receive_descriptors(self) -> "list[int]":
        """It peeks first, since the code may have left no room for them, or closed a standard stream."""

        def receive(flags: int) -> "tuple[int, list[int], int]":
            message, extras, found, _ = self.init.recvmsg(64, _socket.CMSG_SPACE(16), flags)
            return len(message), list(memoryview(extras[0][2]).cast("i")) if extras else [], found

        size, descriptors, found = receive(_socket.MSG_CMSG_CLOEXEC | _socket.MSG_PEEK)
        if not found & _socket.MSG_CTRUNC and (len(descriptors) < 2 or descriptors[0] > 2):
            self.init.recv(size)
            return descriptors
        os.closerange(0, 3)  # The step's streams will take their places.
        for descriptor in descriptors:
            os.closerange(descriptor, descriptor + 1)
        return receive(_socket.MSG_CMSG_CLOEXEC)[1]

    def fork(self, request: SideStream) -> None:
        self.signals.forks_a_copy = True
        try:
            self.helper(request.receive()[1]).fork_onto(self, request)
        except Exception:  # Init has given up, or the code has broken a module that the helper needs.
            request.socket.close()
        self.signals.forks_a_copy = False

    def helper(self, source: str) -> "Any":
        """Loads a module of our own. Pickles refer to it by a name that every interpreter gives it."""
        if source not in self.helpers:
            module = type(sys)(f"_agentbox_{len(source)}")
            sys.modules[module.__name__] = module
            self.importer.run_source(source, module)
            self.helpers[source] = module
        return self.helpers[source]

    def take_step(self, side: SideStream) -> int:
        undo: list[Callable[[], object]] = []
        try:
            try:
                source = self.read_request(side, undo)
                self.is_in_step = True
                self.packages.refresh()
                if self.helper_call:
                    getattr(self.helper(source), self.helper_call)(self)
                    return 0
                self.steps += 1
                self.run_cell(source, f"<step {self.steps}>")
            finally:
                self.is_in_step = False
                for action in undo:
                    action()
        except SystemExit as ending:
            if ending.code is None or isinstance(ending.code, int):
                return (ending.code or 0) & 0xFF
            print(ending.code, file=sys.stderr)
            return 1
        except BaseException as error:
            self.report_error(side, error)
            return 1
        return 0

    def read_request(self, side: SideStream, undo: "list[Callable[[], object]]") -> str:
        def set_variable(name: str, value: "str | None") -> None:
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

        frames = [side.receive()]
        self.helper_call = frames[0][1] if frames[0][0] == "call" else ""
        while frames[-1][0] != "source":
            frames.append(side.receive())
        for kind, content in frames:
            if kind == "cwd":
                before = os.open(".", os.O_PATH)
                undo.append(lambda fd=before: (os.fchdir(fd), os.close(fd)))  # type: ignore[misc,func-returns-value]
                os.chdir(os.path.join(WORKSPACE, content))
            elif kind == "env":
                name, _, value = content.partition("=")
                undo.append(lambda name=name, old=os.environ.get(name): set_variable(name, old))  # type: ignore[misc]  # noqa: B008
                set_variable(name, value)
            elif kind == "tool":
                vars(builtins)[content] = self.importer.load("tools").tool(content)
        return frames[-1][1]

    def run_cell(self, source: str, name: str) -> None:
        """Runs source, and shows its value and its figures."""
        # Not a built-in: a library would take it for the real IPython, and use much more of it.
        self.variables.setdefault("get_ipython", get_ipython)
        self.importer.forget_listings(WORKSPACE)  # Another step may just have written a module there.
        try:
            self.show_value(self.evaluate(source, name, self.variables))
        finally:
            try:
                self.show_figures()
                if self.has_forked and os.path.isdir(DISPLAYS_OF_FORKS):
                    self.importer.load("displays").send_those_of_forks()
            except Exception as error:  # This error must not replace the step's own.
                print(f"a figure could not be drawn: {error!r}", file=sys.stderr)

    def evaluate(self, source: str, name: str, scope: "dict[str, Any]") -> object:
        """Returns the value of the last expression, unless a semicolon follows it."""
        flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | self.future_flags

        def parse(text: str) -> "Any":
            lines = io.StringIO(text.removesuffix("\n") + "\n", None).readlines()
            linecache.cache[name] = (len(text), None, lines, name)
            return compile(text, name, "exec", flags | _ast.PyCF_ONLY_AST, True)

        try:
            tree = parse(source)
        except SyntaxError:
            tree = None  # So that a second error is not chained to this one.
        tree = tree or parse(self.importer.load("syntax").to_python(source))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        parts = [compile(tree, name, "exec", flags, True)] if tree.body else []
        is_quiet = False
        if last:
            parts.append(compile(_ast.Expression(last.value), name, "eval", flags, True))
        if last and ";" in source:
            line = linecache.cache[name][2][last.end_lineno - 1]  # type: ignore[misc]
            is_quiet = line.encode()[last.end_col_offset :].lstrip().startswith(b";")
        value = None
        for part in parts:
            self.future_flags |= part.co_flags & FUTURE_ANNOTATIONS
            value = eval(part, self.variables, scope)
            if part.co_flags & IS_COROUTINE:
                value = self.wait_for(value)
        return None if is_quiet else value

    def wait_for(self, coroutine: "Any") -> object:
        """Runs a coroutine on the session's one loop, so that tasks and connections outlive a step."""
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def show_value(self, value: object) -> None:
        if value is None or self.is_a_fork():
            return
        names = vars(builtins)  # A variable of the code's own then comes first.
        if names.get("_") is self.last_values[0]:  # gettext installs a function by that name.
            self.last_values = [value, *self.last_values[:2]]
            names["_"], names["__"], names["___"] = self.last_values
        if type(value).__module__ == "builtins":
            self.send(("value", repr(value)))
        else:
            self.importer.load("displays").show_value(value)

    def send(self, *frames: "tuple[str, str | bytes]") -> None:
        if side := self.side:
            side.send(*frames)

    def report_error(self, side: SideStream, error: BaseException) -> None:
        account = traceback.TracebackException.from_exception(error)
        link: traceback.TracebackException | None = account
        while link:
            remove_own_frames(link.stack)
            link = link.__cause__ or link.__context__
        in_steps = (at for at, frame in enumerate(account.stack) if frame.filename.startswith("<step "))
        del account.stack[: next(in_steps, len(account.stack))]
        is_misuse = type(error).__module__ == NOTEBOOK  # Of a magic.
        text = f"{type(error).__name__}: {error}\n" if is_misuse else "".join(account.format())
        has_threads = self.steps in self.interrupted_steps and _thread._count()
        note = self.importer.load("threads").note_on_running_threads() if has_threads else ""
        try:
            os.write(2, (note + text).encode(errors="backslashreplace"))
        except OSError:
            pass
        if not self.is_a_fork():
            side.send(("name", type(error).__name__), ("message", str(account)), ("traceback", text))


def remove_own_frames(stack: "traceback.StackSummary") -> None:
    """Also removes those that wait for a `!command`."""
    frames, is_ours = [], False
    for frame in stack:
        waits = is_ours and frame.filename.endswith(("/subprocess.py", "/selectors.py"))
        if not (is_ours := waits or frame.filename == "<agentbox>"):
            frames.append(frame)
    stack[:] = frames


def interrupt(_number: int, _frame: object) -> None:
    """Not Python's own handler, which asyncio.run would replace with one that a busy coroutine outlasts."""
    if KERNEL.is_in_step and not KERNEL.helper_call:
        KERNEL.interrupted_steps.add(KERNEL.steps)
    raise KeyboardInterrupt


def display(*things: object, **options: object) -> object:
    return KERNEL.importer.load("displays").display(*things, **options)


def get_ipython() -> object:
    return KERNEL.importer.load("shell").SHELL


KERNEL = Kernel()
KERNEL.prepare()
KERNEL.serve()
