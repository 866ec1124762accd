"""A session's Python, and the host's tools."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PYTHONS, Sleeper, alarms

import agentbox
from agentbox import audit

PNG = b"\x89PNG"


@pytest.fixture
def session(either_box):
    with either_box.session() as opened:
        yield opened


@pytest.mark.guest
def test_variables_last_and_the_last_expression_is_the_value(session):
    assert session.run("x = 6").value is None
    result = session.run("print(__name__); import os; os.system('echo child >&2')\nx * 7")
    assert (result.value, result.stdout, result.stderr, result.error, result.state_lost) == (
        "42",
        "__main__\n",
        "child\n",
        None,
        False,
    )


def test_input_variables_and_folder_are_for_one_step(session):
    look = "import os, sys; sys.stdin.readline(), os.environ.get('A'), os.path.basename(os.getcwd())"
    assert (
        session.run(look, input="1\n2\n", env={"A": "a"}, files={"d/f": ""}, cwd="d").value
        == "('1\\n', 'a', 'd')"
    )
    assert session.run(look).value == "('', None, 'workspace')"


def test_the_workspace_can_be_imported_from_and_shadows_nothing_of_ours(session):
    session.write_file("json.py", "raise SystemExit(9)")
    assert session.run("import fresh").error.name == "ModuleNotFoundError"
    session.write_file("fresh.py", "x = 1")
    assert session.run("import fresh; fresh.x").value == "1"


def test_an_error_is_structured_and_keeps_the_state(session):
    session.run("def f():\n    raise ValueError('bad')")
    result = session.run("x = 1\nf()")
    assert (result.ok, result.error.name, result.error.message, result.stderr) == (
        False,
        "ValueError",
        "bad",
        result.error.traceback,
    )
    assert [line.split('"')[1] for line in result.stderr.splitlines() if "File" in line] == [
        "<step 2>",
        "<step 1>",
    ]
    assert "raise ValueError('bad')" in result.stderr
    assert session.run("x = (").error.name == "SyntaxError"
    assert session.run("exit(3)").exit_code == 3
    assert session.run("x").value == "1"


def test_top_level_await(session):
    session.run(
        "import asyncio\nasync def later(): return await asyncio.sleep(0.01, 42)\nawait asyncio.sleep(0); task = asyncio.ensure_future(later())"
    )
    assert session.run("await task").value == "42"
    assert session.run("asyncio.run(later())").value == "42"
    assert session.run("await asyncio.sleep(50)", timeout=0.3).outcome == "timeout"
    assert session.run("await later()").value == "42"


def test_steps_take_turns(session):
    session.run("import time; n = 0")
    with ThreadPoolExecutor() as threads:
        values = threads.map(lambda _: session.run("m = n; time.sleep(0.001); n = m + 1; n").value, range(30))
        assert sorted(map(int, values)) == list(range(1, 31))


@pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS)
@pytest.mark.parametrize(("warm", "preload"), [(False, []), (True, []), (True, ["multiprocessing"])])
def test_forks_and_pools(python, warm, preload):
    policy = agentbox.Policy(warm=warm)
    with agentbox.Sandbox(policy, python=python, preload=preload) as box, box.session() as session:
        session.run("import multiprocessing, os\ndef double(n): return 2 * n").check()
        assert session.run("multiprocessing.Pool(2).map(double, [1, 2])").value == "[2, 4]"
        assert session.run("child = os.fork(); child and os.waitpid(child, 0)[1]").value == "0"
        assert session.run("double(4)").value == "8"


@pytest.mark.parametrize("preload", [[], ["matplotlib.pyplot", "pandas"]], ids=["plain", "preloaded"])
def test_displays(preload):
    with agentbox.Sandbox(preload=preload) as box, box.session() as session:
        plots = session.run(
            "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.plot([2])\nplt.figure(); plt.plot([3]); plt.gcf()"
        )
        assert ([each.png[:4] for each in plots.displays], plots.stderr, alarms(plots)) == ([PNG] * 3, "", [])
        [table] = session.run("import pandas; pandas.DataFrame({'a': [42]})").displays
        assert ("<td>42</td>" in table.html, table.text.split()) == (True, ["a", "0", "42"])
        [image] = session.run("from PIL import Image; Image.new('CMYK', (1, 1))").displays
        assert image.png.startswith(PNG)
        own = session.run(
            "class A:\n    def _repr_markdown_(self): return '# a'\n    def _repr_json_(self): return {'a': 1}\n    def _repr_html_(self): 1 / 0\ndisplay(A()); A"
        )
        assert [{kind: each[kind] for kind in each if kind != "text/plain"} for each in own.displays] == [
            {"text/markdown": b"# a", "application/json": b'{"a": 1}'}
        ]
        assert pickle.loads(pickle.dumps(plots)) == plots
        bundle = session.run(
            "class B:\n    def _repr_mimebundle_(self, include, exclude): return {'a/b': 'c'}\nB()"
        )
        assert bundle.displays[0]["a/b"] == b"c"
        assert session.run(r"plt.title(r'$\bad$'); 1 / 0").error.name == "ZeroDivisionError"


@pytest.mark.guest
def test_a_timeout_interrupts_and_keeps_the_variables(session):
    kept, doomed = Sleeper(), Sleeper()
    session.run(f"import subprocess; subprocess.Popen({kept.argv})").check()
    result = session.run(
        f"x = 1; subprocess.Popen({doomed.argv}, start_new_session=True)\nwhile True: pass", timeout=2
    )
    assert (result.outcome, result.error.name, result.state_lost) == ("timeout", "KeyboardInterrupt", False)
    assert (session.run("x").value, len(kept.pids()), doomed.pids()) == ("1", 1, [])


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(50)", "timeout"),
        ("import os; os._exit(0)", "exited"),
        ("import time; block = [b'x' * n for n in [1 << 20] * 200]; time.sleep(50)", "out_of_memory"),
    ],
)
def test_a_lost_interpreter_is_reported_and_the_session_goes_on(source, outcome):
    with agentbox.Sandbox(agentbox.Policy(limits={"memory": "96M"})) as box, box.session() as session:
        session.run("x = 1; open('f', 'w').close()")
        result = session.run(source, timeout=1 if outcome == "timeout" else None)
        assert (result.outcome, result.state_lost) == (outcome, True)
        assert "variables were lost" in result.for_model()
        after = session.run("open('f'); x")
        assert (after.error.name, after.state_lost) == ("NameError", False)


def test_an_interpreter_that_is_lost_between_steps_is_reported_by_the_next(session):
    pid = session.run("import os; os.getpid()").value
    session.exec(["sh", "-c", f"kill -9 {pid}; while kill -0 {pid}; do sleep 0.01; done"])
    assert [session.run("1").state_lost for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "junk",
    [
        b"x" * 99,
        b"form 3\nabc",
        b"value 99999999999999999999999\n",
        b"display 0\n" * 50_000,
        b"tool 1\nx" * 9,
    ],
)
def test_junk_on_the_side_stream_gives_a_bounded_result(box, junk):
    source = "import gc, sys; [each for each in gc.get_objects() if type(each).__name__ == 'SideStream'][0].socket.sendall(sys.stdin.buffer.read())"
    with box.session() as session:
        result = session.run(source, input=junk)
        assert (
            result.ok,
            result.truncated or junk.startswith(b"tool"),
            len(result.displays) <= 32 << 10,
        ) == (True, True, True)
        assert session.run("1").value == "1"


def test_a_value_is_cut_at_the_output_limit(session):
    result = session.run("'x' * (3 << 20)")
    assert (len(result.value), result.truncated) == (1 << 20, True)


def test_for_model_is_short_and_has_what_matters(session):
    result = session.run("print('start', 'é' * 9999, 'end'); open('/usr/probe', 'w')")
    text = result.for_model(800)
    assert all(
        part in text for part in ("start", "end", "Read-only file system", "refused: write /usr/probe")
    )
    assert text.count("Traceback") == 1
    assert "499999\n500000\nFAILED" in session.exec(["sh", "-c", "seq 500000; echo FAILED"]).for_model(500)
    assert all(len(result.for_model(most)) <= most for most in range(0, 900, 7))
    assert (session.run("6 * 7").for_model(), session.run("").for_model()) == ("value: 42", "(no output)")


def test_tools_are_called_like_local_functions_and_audited(tmp_path):
    def search(query, limit=1):
        return {"hits": [query] * limit}

    tools = {"search": search, "fails": lambda: 1 / 0, "large": lambda: "x" * (2 << 20), "odd": object}
    with agentbox.Sandbox(audit_log=tmp_path / "log") as box, box.session(tools=tools) as session:
        result = session.run("search('a', limit=2)['hits']")
        assert result.value == "['a', 'a']"
        for source, says in [
            ("fails()", "ZeroDivisionError"), ("search()", "missing 1 required"), ("large()", "larger than 1MiB"),
            ("search('x' * (2 << 20))", "larger than 1 MiB"), ("odd()", "not JSON serializable"), ("search(object())", "not JSON serializable"),
        ]:  # fmt: skip
            assert says in session.run(source).error.message
        assert session.run("try: fails()\nexcept ToolError: print('caught')").stdout == "caught\n"
    call, answer = (
        audit.show(tmp_path / "log", call_id=result.call_id, type=kind)[0]
        for kind in ("tool_call", "tool_result")
    )
    assert (call["tool"], call["arguments"]["text"], answer["result"]["text"]) == (
        "search",
        '{"args": ["a"], "kwargs": {"limit": 2}}',
        '{"hits": ["a", "a"]}',
    )


def test_a_tool_may_use_its_session_and_a_branch_keeps_it(box):
    with box.session(tools={"cat": lambda name: session.read_file(name).decode()}) as session:
        session.write_file("f", "text")
        with session.branch() as other:
            assert session.run("cat('f')").value == other.run("cat('f')").value == "'text'"


@pytest.mark.parametrize("tools", [{"two words": print}, {"1st": print}, {"a": "print"}, [print]])
def test_bad_tools_are_refused(box, tools):
    with pytest.raises(agentbox.PolicyError, match="tools"):
        box.session(tools=tools)


@pytest.mark.parametrize(
    "source",
    ["kept = []\nwhile True: kept.append(os.dup(0))", "os.close(0)", "os.close(1)", "os.closerange(0, 3)"],
)
def test_the_next_step_has_its_streams_whatever_became_of_the_descriptors(session, source):
    session.run(f"import os; x = 1\n{source}")
    assert session.run("print(x + int(input()))", input="1").stdout == "2\n"
    assert (
        session.run(
            "x = [os.close(each) for each in globals().get('kept', ())]; os.system('cat')", input="3"
        ).stdout
        == "3"
    )


def test_a_step_does_not_go_to_an_interpreter_that_is_being_killed(session):
    for _ in range(10):
        pid = session.run(
            "import os; large = b'x' * (100 << 20); os.getpid()"
        ).value  # It takes a while to end.
        session.shell(f"kill -9 {pid}")
        result = session.run("1")
        assert (result.value, result.state_lost) == ("1", True)


def test_what_one_step_does_to_the_interpreter_does_not_break_the_next(session):
    session.run(
        "from __future__ import annotations\nimport os, sys; sys.stdout.close(); os.mkdir('d'); os.chdir('d'); os.rmdir('../d')"
    ).check()
    assert session.run("def f(x: Unknown): pass\nprint(os.getcwd())", cwd="/tmp").stdout == "/tmp\n"
