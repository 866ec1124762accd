"""The interpreter of a session. It runs one step at a time in __main__, which keeps its variables.

Its standard input is at first a socket from init, which sends four descriptors for each step: the standard
streams and a side stream to the host. It answers with one byte, the step's exit code. One descriptor alone
asks for a fork, and brings the source of copies.py.

The side stream has named frames, whose codec is put in front of this source. The host sends cwd, env and
tool, then source, and then return or raise for each tool that is called. After call, the source is a helper
module, and that function of it is the step. The interpreter sends value; name,
message and traceback for an error; display, then a form for each MIME type; and tool. In a form or tool
frame, a NUL separates the name from the rest.
"""

import sys

del sys.path[0]  # A file in the current folder must not shadow the modules imported below.

import _ast
import _signal  # type: ignore[import-not-found,unused-ignore]
import _socket
import _thread
import builtins
import io
import json
import linecache
import os
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from agentbox._frames import encode_frame, parse_heading

FIRST_PATH = sys.path[:]
WORKSPACE = os.getcwd()
sys.path.insert(0, WORKSPACE)

IS_COROUTINE = 0x80
LARGEST_TOOL_MESSAGE = 1 << 20
MOST_TOOL_CALLS = 10_000
NOT_IN_PNG = ("CMYK", "F", "HSV", "YCbCr")
FUTURE_ANNOTATIONS = 0x1000000
FORMS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "json": "application/json",
    "javascript": "application/javascript",
}


class ToolError(Exception):
    """The host's function failed."""


class SideStream:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)
        self.socket.settimeout(None)  # The code may have set a default.
        self.reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self.lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
        self.tool_calls = 0

    def send(self, *frames: "tuple[str, str | bytes]") -> None:
        pieces = []
        for kind, content in frames:
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            pieces.append(encode_frame(kind, data))
        with self.lock:
            self.socket.sendall(b"".join(pieces))

    def receive(self) -> "tuple[str, str]":
        kind, size = parse_heading(self.reader.readline())
        return kind, self.reader.read(size).decode(errors="surrogateescape")


def forms_of(thing: "Any") -> "dict[str, Any]":
    if isinstance(thing, type):
        return {}
    if (figures := sys.modules.get("matplotlib.figure")) and isinstance(thing, figures.Figure):
        thing.savefig(image := io.BytesIO(), format="png", bbox_inches="tight")
        return {"image/png": image.getvalue()}

    if (
        (images := sys.modules.get("PIL.Image"))
        and isinstance(thing, images.Image)
        and thing.mode in NOT_IN_PNG
    ):
        thing = thing.convert("RGB")

    def ask(form: str, **keywords: None) -> "Any":
        if not hasattr(type(thing), name := f"_repr_{form}_"):  # The object itself may claim every attribute.
            return None
        try:
            answer = getattr(thing, name)(**keywords)
        except Exception:
            return ask(form) if keywords else None
        return answer[0] if isinstance(answer, tuple) else answer

    bundle = ask("mimebundle", include=None, exclude=None)
    forms = dict(bundle) if isinstance(bundle, dict) else {}
    for form, mime_type in FORMS.items():
        if mime_type not in forms and not (form == "jpeg" and "image/png" in forms):
            forms[mime_type] = ask(form)
    return {mime_type: content for mime_type, content in forms.items() if content is not None}


def encoded(mime_type: str, content: "Any") -> bytes:
    if isinstance(content, bytes):
        return content
    if not isinstance(content, str):
        return json.dumps(content, default=str).encode()
    if mime_type in ("image/png", "image/jpeg", "application/pdf"):
        import binascii

        try:
            return binascii.a2b_base64(content)
        except ValueError:
            return b""
    return content.encode(errors="backslashreplace")


class ImportWatcher:
    """Patches modules: at once if already imported, and otherwise as they are imported."""

    def __init__(self, adjustments: "dict[str, Callable[[Any], None]]") -> None:
        self.adjustments = adjustments
        for name, adjust in adjustments.items():
            if module := sys.modules.get(name):
                adjust(module)

    def find_spec(self, name: str, path: "Any", target: object = None) -> "Any":
        if not (adjust := self.adjustments.get(name)):
            return None
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path)
        if spec:
            load = spec.loader.exec_module

            def load_and_adjust(module: "Any") -> None:
                load(module)
                adjust(module)

            spec.loader.exec_module = load_and_adjust
        return spec


def fork_by_default(context: "Any") -> None:
    """From 3.14 a pool's workers are new interpreters, which could not find a step's functions."""
    context._default_context._default_context = context._concrete_contexts["fork"]


class Kernel:
    def __init__(self) -> None:
        self.init = _socket.socket(fileno=os.dup(0))
        self.pid = os.getpid()
        self.variables = vars(sys.modules["__main__"])
        self.variables.pop("__file__", None)
        self.side: SideStream | None = None
        self.steps = 0
        self.future_flags = 0
        self.loop: Any = None
        self.may_interrupt = False
        self.shown_figures: list[object] = []
        self.workspace = WORKSPACE
        self.first_environment = dict(os.environ)
        self.helpers: dict[str, Any] = {}
        self.helper_call = ""
        self.moment: Any = None  # Set only in a copy that waits in a checkpoint.
        self.notice = ""  # For the next step.
        sys.argv[:] = [""]
        vars(builtins).update(display=self.display, ToolError=ToolError)

        def show(*_arguments: object, **_keywords: object) -> None:
            self.show_figures()

        def replace_show(pyplot: "Any") -> None:
            pyplot.show = show

        watcher = ImportWatcher(
            {"matplotlib.pyplot": replace_show, "multiprocessing.context": fork_by_default}
        )
        sys.meta_path.insert(0, watcher)

    def serve(self) -> None:
        while True:
            _signal.signal(_signal.SIGINT, self.interrupt)
            _, extras, _, _ = self.init.recvmsg(64, _socket.CMSG_SPACE(16), _socket.MSG_CMSG_CLOEXEC)
            if not extras:
                return
            *streams, side = memoryview(extras[0][2]).cast("i")
            if not streams:
                self.fork(SideStream(side))
                continue
            for number, stream in enumerate(streams):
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
            if os.getpid() != self.pid:
                os._exit(code)  # The code has forked, and this is its child.
            self.side.socket.close()
            self.side = None
            self.init.send(bytes([code]))

    def fork(self, request: SideStream) -> None:
        try:
            self.helper(request.receive()[1]).fork_onto(self, request)
        except Exception:  # Init has given up, or the code has broken a module that the helper needs.
            request.socket.close()

    def helper(self, source: str) -> "Any":
        """Loads a module of our own. Pickles refer to it by a name that every interpreter gives it."""
        if source not in self.helpers:
            module = type(sys)(f"_agentbox_{len(source)}")
            sys.modules[module.__name__] = module
            path, sys.path = sys.path, FIRST_PATH[:]
            try:
                exec(compile(source, "<agentbox>", "exec", FUTURE_ANNOTATIONS), vars(module))
            finally:
                sys.path = path
            self.helpers[source] = module
        return self.helpers[source]

    def interrupt(self, _number: int, _frame: object) -> None:
        if self.may_interrupt:
            raise KeyboardInterrupt

    def take_step(self, side: SideStream) -> int:
        undo: list[Callable[[], object]] = []
        try:
            try:
                source = self.read_request(side, undo)
                self.may_interrupt = True
                if self.helper_call:
                    getattr(self.helper(source), self.helper_call)(self)
                    return 0
                try:
                    self.report_value(side, self.execute(source))
                finally:
                    try:
                        self.show_figures()
                    except Exception as error:  # This error must not replace the step's own.
                        print(f"a figure could not be drawn: {error!r}", file=sys.stderr)
            finally:
                self.may_interrupt = False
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
                vars(builtins)[content] = self.tool(content)
        return frames[-1][1]

    def execute(self, source: str) -> object:
        self.steps += 1
        name = f"<step {self.steps}>"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        for folder, finder in list(sys.path_importer_cache.items()):
            if folder.startswith(WORKSPACE):  # Another step may just have written a module there.
                getattr(finder, "invalidate_caches", int)()
        flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | self.future_flags
        tree: Any = compile(source, name, "exec", flags | _ast.PyCF_ONLY_AST, True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        parts = [compile(tree, name, "exec", flags, True)] if tree.body else []
        if last:
            parts.append(compile(_ast.Expression(last.value), name, "eval", flags, True))
        value = None
        for part in parts:
            self.future_flags |= part.co_flags & FUTURE_ANNOTATIONS
            value = eval(part, self.variables)
            if part.co_flags & IS_COROUTINE:
                value = self.wait_for(value)
        return value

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

    def report_value(self, side: SideStream, value: object) -> None:
        if value is not None and os.getpid() == self.pid:
            side.send(("value", text := repr(value)))
            if type(value).__module__ != "builtins" and (forms := forms_of(value)):
                self.send_display(value, {"text/plain": text, **forms})

    def report_error(self, side: SideStream, error: BaseException) -> None:
        account = traceback.TracebackException.from_exception(error)
        frames = [frame for frame in account.stack if frame.filename != "<agentbox>"]
        first = next(
            (at for at, frame in enumerate(frames) if frame.filename.startswith("<step ")), len(frames)
        )
        account.stack[:] = frames[first:]
        text = "".join(account.format())
        try:
            os.write(2, text.encode(errors="backslashreplace"))
        except OSError:
            pass
        if os.getpid() == self.pid:
            side.send(("name", type(error).__name__), ("message", str(account)), ("traceback", text))

    def display(self, *things: object) -> None:
        for thing in things:
            self.send_display(thing, {"text/plain": repr(thing), **forms_of(thing)})

    def send_display(self, thing: object, forms: "dict[str, Any]") -> None:
        if "matplotlib.pyplot" in sys.modules:
            self.shown_figures.append(thing)
        if self.side and os.getpid() == self.pid:
            frames = (
                ("form", name.encode() + b"\0" + encoded(name, content)) for name, content in forms.items()
            )
            self.side.send(("display", b""), *frames)

    def show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and hasattr(pyplot, "close"):
            try:
                for figure in map(pyplot.figure, pyplot.get_fignums()):
                    if figure.get_children()[1:] and not any(figure is each for each in self.shown_figures):
                        self.display(figure)
            finally:
                pyplot.close("all")
                self.shown_figures.clear()

    def tool(self, name: str) -> "Callable[..., object]":
        def call(*args: object, **kwargs: object) -> object:
            arguments = json.dumps({"args": args, "kwargs": kwargs}, allow_nan=False)
            if not (side := self.side) or os.getpid() != self.pid:
                raise ToolError(f"{name} can be called only during a step, by the interpreter's own process")
            if len(arguments) > LARGEST_TOOL_MESSAGE:
                raise ToolError(f"the arguments of {name} are larger than 1 MiB")
            with side.lock:
                side.tool_calls += 1
                if side.tool_calls > MOST_TOOL_CALLS:
                    raise ToolError(f"a step may call tools at most {MOST_TOOL_CALLS} times")
                side.send(("tool", f"{name}\0{arguments}"))
                kind, answer = side.receive()
            if kind == "raise":
                raise ToolError(f"{name}: {answer}")
            return json.loads(answer)

        call.__name__ = call.__qualname__ = name
        return call


Kernel().serve()
