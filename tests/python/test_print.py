"""The warm interpreter's print against the real one, and output that comes in many small writes."""

import re
import textwrap

import pytest
from support import PATIENCE, Sleeper, eventually, printed

PRELUDE = """
import codecs, contextlib, io, os, signal, sys
out = sys.stdout
class Calls:
    def __init__(self, action): self.action = action
    def __str__(self): self.action(); return "called"
def show(text): os.write(2, ascii(text).encode() + b"\\n")
def attempt(*arguments, **options):
    try: show(print(*arguments, **options))
    except BaseException as error: show((error, error.__context__))
"""

PROGRAMS = {
    "its looks": """
        import builtins, inspect, pickle, pydoc
        print(print, type(print), print.__name__, print.__qualname__, print.__module__, print.__self__)
        print(repr(print.__doc__), print.__text_signature__, pydoc.render_doc(print), list(vars(builtins)))
        print(pickle.loads(pickle.dumps(print)) is print)
        print(inspect.signature(print))
    """,
    "values": """
        import enum
        class Text(str): __str__ = lambda self: self
        class Number(int): __str__ = lambda self: "number"
        print()
        print(0, -1, 2**63 - 1, -2**63, 2**63, -2**63 - 1, 1.5, -0.0, 1e100, float("nan"), True, None, ...)
        print("", " ", "\\n", "\\0", "é€😀", b"x", [1, "a"], Text("text"), Number(1), enum.IntEnum("E", "a").a)
    """,
    "lengths": """
        for size in *range(250, 260), 5000, 70000:
            print("x" * size); print(1, "😀" * size, 23456); print("x" * size, 1234567, end="é" * size)
        print(*range(3000))
    """,
    "options": """
        class Text(str): __str__ = lambda self: "other"
        class Truth: __bool__ = lambda self: show("asked") or True
        for text in None, "", "--", "\\n", Text("text"), 1, b"x":
            attempt(1, 2, sep=text); attempt(1, 2, end=text); attempt(sep=text)
        for flush in True, False, None, 1, Truth(): attempt(1, 2, flush=flush)
        for file in None, out, sys.stderr, sys.stdin, out.buffer, 5: attempt(1, 2, file=file)
        attempt(1, ned="")
        attempt(1, 2, **{"".join("sep"): "-"})
    """,
    "a __str__ that writes": """
        print(1, Calls(lambda: os.write(1, b"raw")), 2, Calls(lambda: print("in", "side")), 3)
        print(4, [type("R", (), {"__repr__": lambda _: str(os.system("echo child"))})()], 5)
    """,
    "a __str__ that fails": """
        attempt(1, Calls(lambda: 1 / 0), 2)
        attempt(3, type("Bad", (), {"__str__": lambda _: 5})())
        attempt(4, 10**5000)
        print(5, Calls(lambda: os._exit(3)))
    """,
    "a __str__ that crashes": "print(1, 'a', Calls(lambda: os.kill(os.getpid(), signal.SIGKILL)))",
    "a __str__ that changes the stream": """
        print(1, Calls(lambda: setattr(out, "write", show)), 2); del out.write
        print(3, Calls(lambda: setattr(out.buffer, "write", show)), 4); del out.buffer.write
        print(5, Calls(lambda: setattr(sys, "stdout", None)), 6); sys.stdout = out
        attempt(7, Calls(lambda: out.reconfigure(encoding="ascii")), "a", "é"); out.reconfigure(encoding="utf-8")
        attempt(8, Calls(out.close), 9)
    """,
    "text that cannot be encoded": """
        codecs.register_error("own", lambda error: (show(error), os.write(1, b"raw"), ("?", error.end))[2])
        for encoding in "utf-8", "ascii", "utf-7", "utf-16":
            for errors in "strict", "surrogateescape", "backslashreplace", "own":
                out.reconfigure(encoding=encoding, errors=errors)
                attempt("a", "é", "é", "b\\ud800", "\\udc80", "c")
                attempt(1, 2, sep="\\ud800")
    """,
    "other line ends": "out.reconfigure(newline='\\r\\n'); print('a\\n', 1)",
    "buffering": """
        out.reconfigure(write_through=False, line_buffering=True)
        print("a\\n", "b", end=""); os.write(1, b"raw")
        out.reconfigure(line_buffering=False)
        print(1, 2); os.write(1, b"raw"); print(3, flush=True); os.write(1, b"raw")
    """,
    "patched methods": """
        for layer in out, out.buffer:
            layer.write = show; print(1, "a"); del layer.write
            layer.flush = lambda: show("flush"); print(2, "b", flush=True); del layer.flush
        out.write = sys.stderr.write; print(3, "c")
        pieces = []; out.write = pieces.append; print(4, "d"); del out.write; print(pieces)
        out.reconfigure(line_buffering=True)
        out.buffer.flush = lambda: show("flush"); print("a\\n", "b\\n"); del out.buffer.flush
    """,
    "another stdout": """
        with contextlib.redirect_stdout(type("File", (), {"write": staticmethod(show)})()): print(1, 2)
        sys.stdout = None; attempt(Calls(lambda: show("never")))
        del sys.stdout; attempt(1)
        sys.stdout = out
        out.__init__(type("Raw", (io.BytesIO,), {"write": staticmethod(show)})(), "utf-8", write_through=True)
        print(3, 4)
    """,
    "a closed stdout": """
        os.close(1); attempt(1, 2); attempt(end="")
        out.close(); attempt(1, 2); attempt("", Calls(lambda: show("never")), sep=""); attempt(end="")
    """,
    "a detached stdout": "out.detach(); attempt(1, 2); sys.stdout = None",
    "a broken pipe": """
        reader, writer = os.pipe(); os.dup2(writer, 1); os.close(reader)
        attempt(1, Calls(lambda: show("never")))
        print(1, 2)
    """,
    "printing at the recursion limit": """
        def down():
            try: down()
            except RecursionError:
                try: print(*values, end="")
                except RecursionError as error: errors.append(str(error)); raise
        for values in (1,), ("a", 1), (1.5, "a"), ([],):
            errors = []; down(); show(errors)
        def endless(depth): print(depth, "deep"); endless(depth + 1)
        endless(0)
    """,
    "hooks": """
        sys.addaudithook(lambda event, _: show(event))
        sys.setprofile(lambda _, event, function: show((event, function)))
        print(1, "a", flush=True)
        sys.setprofile(None); os._exit(0)
    """,
    "printing in the teardown": """
        class Last: __del__ = lambda _, say=print, err=sys.stderr: (say(1, 2), say(3, 4, file=err))
        last = Last()
    """,
    "references": """
        text, number, thing = "x" * out.fileno(), int("12345"), Calls(int)
        counts = lambda: [sys.getrefcount(each) for each in (text, number, thing, out, out.buffer)]
        before = counts()
        for _ in range(9): print(text, number, thing, sep=text, file=out, flush=True)
        print(counts() == before)
    """,
}


def effects(result):
    streams = [re.sub(r"0x[0-9a-f]{6,}", "0x", text) for text in (result.stdout, result.stderr)]
    return result.outcome, result.exit_code, result.signal, *streams


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_warm_print_behaves_as_the_real_one(warm_and_cold, name):
    warm, cold = (each.run(PRELUDE + textwrap.dedent(PROGRAMS[name])) for each in warm_and_cold)
    assert (warm.enforced.warm, cold.enforced.warm) == (True, False)
    assert cold.stdout or cold.stderr
    assert not re.search("NameError|SyntaxError|IndentationError", cold.stderr)
    assert effects(warm) == effects(cold)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_warm_print_is_one_write(warm_and_cold, stream):
    source = f"""
        import os, sys
        reader, writer = os.pipe2(os.O_DIRECT)  # Each read gives one write.
        kept = os.dup(1)
        os.dup2(writer, sys.{stream}.fileno())
        print([1], 2, "é", 1.5, None, file=sys.{stream})
        os.write(kept, os.read(reader, 4096))
    """
    assert [printed(each, source) for each in warm_and_cold] == ["[1] 2 é 1.5 None", "[1]"]


MANY = "import os, sys, time\nfor i in range(20000): print(i, 'a')\nprint('part', 1, end='')\n"
MANY_OUTPUT = "".join(f"{i} a\n" for i in range(20000)) + "part 1"


@pytest.mark.parametrize("ending", ["", "os._exit(1)", "os.abort()", "os.kill(os.getpid(), 9)"])
def test_many_prints_survive_any_ending(either_box, ending):
    assert either_box.run(MANY + ending).stdout == MANY_OUTPUT


def test_many_prints_survive_a_timeout(box):
    result = box.run(MANY + "while True: time.sleep(1)", timeout=2)
    assert (result.outcome, result.stdout) == ("timeout", MANY_OUTPUT)


def test_many_prints_keep_their_order_with_other_writers(either_box):
    result = either_box.run(MANY + "os.write(1, b' raw'); os.system('printf child'); print(2, 3)")
    assert result.stdout == MANY_OUTPUT + " rawchild2 3\n"


def test_the_last_of_many_prints_comes_while_the_program_runs(either_box):
    class ArrivedError(Exception):
        pass

    sleeper = Sleeper()
    pieces = []

    def on_stdout(piece):
        pieces.append(piece)
        if "".join(pieces[-6:]).endswith("part 1"):
            assert eventually(sleeper.pids)
            raise ArrivedError

    with pytest.raises(ArrivedError):
        either_box.run(
            MANY + f"os.execvp({sleeper.argv[0]!r}, {sleeper.argv})", on_stdout=on_stdout, timeout=PATIENCE
        )
    assert "".join(pieces) == MANY_OUTPUT
