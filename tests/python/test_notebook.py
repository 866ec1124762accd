"""What a session's interpreter does beyond Jupyter, or where a comparison cannot look."""

import ast
import json
import random
import signal

import pytest
from support import PYTHONS, REPOSITORY, Sleeper, alarms, eventually

import agentbox

PNG = b"\x89PNG"
STATE = "def state(path): return 'blank' if plt.imread(path).min() == 1 else 'drawn'\n"


@pytest.fixture
def session(box):
    with box.session() as opened:
        yield opened


def test_an_unknown_magic_names_those_that_exist(session):
    result = session.run("%load_ext autoreload")
    assert (result.error.name, "Traceback" in result.stderr) == ("UsageError", False)
    assert all(part in result.stderr for part in ("`%load_ext` not found", "%pip", "%%bash"))
    assert "must be the first line" in session.run("x = 1\n%%bash\nx").error.message
    assert "no such setting" in session.run("%config Foo.bar = 1").error.message


def test_what_jupyter_refuses_but_a_model_means_works(session):
    assert "Wall time" in session.run("# Time it.\n%%time\n1").stdout
    assert "Return the number of items" in session.run("len?").stdout
    assert session.run("    text = '''a\nb'''\n    text").value == repr("a\nb")
    assert session.run("!echo a \\\r\n b\r\n1").stdout == "a b\n"
    server = Sleeper()
    session.run(f"!{' '.join(server.argv)} &").check()
    eventually(server.pids)


def test_an_error_after_a_magic_has_its_own_line(session):
    result = session.run("\n!true \\\n --more\nx = !echo\n1 / 0")
    assert '"<step 1>", line 5' in result.stderr
    assert "During handling" not in session.run("!true\nx = (").stderr


def test_a_timeout_ends_a_command_and_keeps_the_variables(session):
    doomed = Sleeper()
    for magic in ("!", "%%bash\n"):
        result = session.run(magic + " ".join(doomed.argv), timeout=0.3)
        assert (result.outcome, result.state_lost, doomed.pids()) == ("timeout", False, [])
        assert "subprocess.py" not in result.stderr
    session.write_file("slow.py", "import time; print('so far'); time.sleep(30)")
    assert session.run("!python3 slow.py", timeout=2).stdout == "so far\n"


def test_a_timeout_names_the_threads_that_go_on(session):
    session.run("""
import threading, time
from concurrent.futures import ThreadPoolExecutor
done = threading.Event()
def work(): done.wait()
threading.Thread(target=done.wait).start()
""").check()
    assert "threads" not in session.run("time.sleep(20)", timeout=0.3).stderr
    text = session.run("with ThreadPoolExecutor() as e: e.submit(work).result()", timeout=1).for_model(9999)
    assert "threads are still running work, and may change" in text and "<agentbox>" not in text


def test_a_pool_says_that_a_timeout_ended_its_workers(session):
    session.run("import multiprocessing.pool as pools, time; earlier = pools.Pool(1)").check()
    stopped = session.run("pool, threads = pools.Pool(1), pools.ThreadPool(1); time.sleep(30)", timeout=2)
    assert stopped.outcome == "timeout"
    assert "make a new Pool" in session.run("pool.map(abs, [-1])").error.message
    assert session.run("[each.apply(abs, [-1]) for each in (earlier, threads)]").value == "[1, 1]"


def test_files_of_the_workspace_do_not_shadow_what_magics_import(session):
    for name in ("subprocess", "shlex", "string", "timeit", "wave", "html", "typing"):
        session.write_file(f"{name}.py", "raise SystemExit(9)")
    assert session.run("!echo hi\n%timeit -q -n1 -r1 1").stdout == "hi\n"


def test_translation_changes_nothing_in_python(monkeypatch):
    """Each line of our own source is left alone, and a command is found wherever a statement may start."""
    monkeypatch.syspath_prepend(REPOSITORY / "src/helpers/python_template")
    from agentbox_notebook import syntax

    chance = random.Random(22)
    for path in [*REPOSITORY.glob("tests/python/test_s*.py"), *REPOSITORY.glob("src/**/*.py")]:
        source = path.read_text()
        assert syntax.to_python(source) == source, path
        statement = chance.choice(ast.parse(source).body)
        lines = source.split("\n")
        lines.insert(statement.end_lineno, "!echo 'it' \"is\" (")
        assert (
            syntax.to_python("\n".join(lines)).split("\n")[statement.end_lineno].startswith("get_ipython")
        ), path


def test_libraries_do_not_take_it_for_ipython(session):
    session.write_file("library.py", "import IPython\nassert IPython.get_ipython() is None\nget_ipython")
    assert session.run("import library").error.name == "NameError"
    assert session.run("import rich; rich.print('[b]styled')").stdout == "styled\n"
    assert session.run("import joblib; joblib.cpu_count(only_physical_cores=True)").stderr == ""
    assert session.run("globals().clear()").ok and session.run("!echo still").stdout == "still\n"
    assert session.run("import gettext; gettext.install('x'); 1").value == "1"
    assert session.run("_('kept')").value == "'kept'"


@pytest.mark.parametrize(
    "preload", [[], ["plotly.express", "IPython.display", "PIL.Image", "matplotlib.pyplot"]]
)
def test_every_show_arrives(preload):
    with agentbox.Sandbox(preload=preload) as box, box.session() as session:
        for source in [
            "from PIL import Image; Image.new('RGB', (1, 1)).show()",
            "import matplotlib.pyplot as plt; figure = plt.figure(); plt.plot([1]); figure.show()",
            "from matplotlib.figure import Figure; figure = Figure(); figure.subplots(); figure.show()",
            "from IPython.display import display; display(Image.new('L', (1, 1)))",
        ]:
            result = session.run(source)
            assert ([each.png[:4] for each in result.displays], result.stderr) == ([PNG], ""), source
        session.run("import plotly.express as px, plotly.io; chart = px.bar(y=[3], title='Sales')").check()
        for source in [
            "chart.show()",
            "chart.show('browser')",
            "plotly.io.renderers.default = 'colab'; chart",
        ]:
            result = session.run(source)
            [chart] = result.displays
            assert json.loads(chart["application/vnd.plotly.v1+json"])["data"][0]["type"] == "bar"
            assert (chart.text, alarms(result)) == ("<plotly figure 'Sales' with traces: 1 bar>", [])


@pytest.mark.parametrize(
    "choice",
    [
        "import matplotlib; matplotlib.use('Agg')",
        "import os; os.environ['MPLBACKEND'] = 'Agg'",
        "import matplotlib.pyplot as plt; plt.switch_backend('agg')",
        "%matplotlib agg",
    ],
)
def test_figures_stay_open_under_a_backend_that_the_code_chose(session, choice):
    session.run(f"{choice}\nimport matplotlib.pyplot as plt\n{STATE}").check()
    steps = ["plt.plot([1]); plt.show(); plt.savefig('a.png'); state('a.png')", "1", "plt.savefig('b.png'); state('b.png')", "plt.title('a');", "plt.show()"]  # fmt: skip
    assert [(each.value, len(each.displays)) for each in map(session.run, steps)] == [
        ("'drawn'", 1),
        ("1", 0),
        ("'drawn'", 0),
        (None, 1),
        (None, 1),
    ]
    session.run("%matplotlib inline\nplt.plot([1])")
    assert session.run("plt.get_fignums()").value == "[]"


def test_when_figures_close(box):
    with box.session(env={"MPLBACKEND": "Agg"}) as session:  # The model cannot know of this.
        session.run(f"import matplotlib.pyplot as plt\n{STATE}with plt.ioff(): plt.plot([1])").check()
        [empty] = session.run("plt.savefig('a.png')").displays
        assert "saved a blank picture" in empty.text
        session.run("plt.ioff(); plt.plot([1, 2])")
        assert session.run("plt.savefig('a.png'); state('a.png')").value == "'drawn'"
        assert "could not be drawn" in session.run(r"plt.title(r'$\bad$');").stderr
        assert session.run("1").stderr == ""


@pytest.mark.parametrize("ending", ["", "plt.close()"])
def test_saving_only_a_title_after_the_figure_closed_is_reported_once(session, ending):
    session.run("import matplotlib.pyplot as plt; plt.plot([1, 2])").check()
    for drawing, reports in (("plt.title('Sales')", 1), ("plt.plot([1])", 0), ("plt.text(0, 0, 'a')", 0)):
        text = session.run(f"{drawing}; plt.savefig('a.png'); {ending}").check().for_model()
        assert text.count("saved a blank picture") == reports, text


def test_a_model_gets_prints_and_displays_in_their_order(session):
    result = session.run(
        "import os\nfor n in range(200):\n    os.write(1, b'%d\\n' % n)\n    display(-n - 1)\n'end'"
    )
    assert result.for_model(20_000).split("\n") == [
        *(str(each) for n in range(200) for each in (n, -n - 1)),
        "value: 'end'",
    ]
    assert session.run("for n in range(1500): display(n)").displays[-1].text == "1499"


def test_a_page_that_needs_a_browser_is_named_as_such(session):
    session.run("from IPython.display import HTML")
    chart = session.run("display(HTML('<div>Trust this notebook</div><script>draw()</script>'))").for_model()
    assert chart.startswith("[interactive HTML") and chart.endswith("]\nTrust this notebook")
    assert "42" in session.run("HTML('<table><tr><td>42</table><script>sort()</script>')").for_model()


def test_an_array_that_the_disk_cannot_take_names_the_limit():
    with agentbox.Sandbox(agentbox.Policy(limits={"disk": "20MiB"})) as box, box.session() as session:
        save = "import numpy; numpy.save({!r}, numpy.zeros(1_500_000))"
        assert [("limits.disk" in session.run(save.format(name)).for_model()) for name in "aab"] == [
            False,
            False,
            True,
        ]


def test_a_wide_table_has_all_its_columns(session):
    result = session.run(
        "import pandas; table = pandas.DataFrame({f'c{n}': [n] for n in range(60)})\nprint(table); table"
    )
    assert all(f"c{n}" in text for n in range(60) for text in (result.stdout, result.value))


def test_displays_of_workers_arrive_in_the_step_that_is_running(session):
    session.run(
        "import multiprocessing\ndef show(n): display('x' * 300_000 + str(n))\npool = multiprocessing.Pool(2)"
    )
    for _ in range(2):
        result = session.run("pool.map(show, range(4), 1); display('last')")
        assert sorted(each.text[-2] for each in result.displays) == [*"0123t"]
        assert (result.displays[-1].text, result.truncated) == ("'last'", False)


def test_cleared_and_updated_displays_give_their_room_back(session):
    session.run("from IPython.display import clear_output; large = {'a/b': bytes(1 << 20)}")
    for source in [
        "for _ in range(40): clear_output(); display(large, raw=True)",
        "handle = display(1, display_id=True)\nfor _ in range(40): handle.update(large, raw=True)",
    ]:
        result = session.run(source)
        assert ([len(each["a/b"]) for each in result.displays], result.truncated) == ([1 << 20], False)
    result = session.run("for _ in range(40): display(large, raw=True)")
    assert (result.truncated, sum(len(each.get("a/b", b"")) for each in result.displays)) == (True, 31 << 20)


@pytest.mark.parametrize(
    ("start", "use"),
    [
        ("from joblib import Parallel, delayed", "Parallel(2)(delayed(print)(n) for _ in 'ab');"),
        ("import multiprocessing; pool = multiprocessing.Pool(2)", "pool.map(print, [n, n]);"),
        (
            "import subprocess; tee = subprocess.Popen(['sh', '-c', 'while read n; do echo $n $n; echo >&2; done'], stdin=-1, stderr=-1, bufsize=0)",
            "tee.stdin.write(b'%d\\n' % n); tee.stderr.readline();",
        ),
    ],
)
def test_a_reused_workers_output_goes_to_the_step_that_is_running(session, start, use):
    session.run(start).check()
    for n in "123":
        assert "".join(session.run(f"n = {n}; {use}").stdout.split()) == n * 2
        assert session.shell("echo between").stdout == "between\n"


def test_what_is_written_between_steps_neither_blocks_nor_reaches_a_step_or_branch(session):
    session.run("x = 1\n!(until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero; touch done) &")
    session.shell("touch go; until [ -e done ]; do sleep 0.01; done").check()
    assert session.run("x").stdout == ""
    session.run(
        "import subprocess; subprocess.Popen(['timeout', '30', 'sh', '-c', 'while echo; do sleep 0.001; done']);"
    )
    with session.branch() as other:
        assert other.run("x").value == "1"


THREADS = ["", "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"]


@pytest.mark.parametrize("python", PYTHONS.values(), ids=PYTHONS)
@pytest.mark.parametrize("threads", THREADS, ids=["alone", "threads"])
def test_a_signal_between_steps_leaves_the_variables(python, threads):
    with agentbox.Sandbox(python=python) as box, box.session() as session:
        pid = session.run(f"{threads}\nimport os, signal; x = 5; seen = set(); os.getpid()").value
        names = "INT TERM HUP QUIT USR1 USR2 ALRM VTALRM PROF"
        raising = "def late(number, _): seen.add(number); raise SystemExit\n"
        for handlers in ("", "late", "signal.SIG_DFL"):
            if handlers:
                session.run(f"{raising}for name in {names!r}.split(): signal.signal(signal.Signals['SIG' + name], {handlers})").check()  # fmt: skip
            session.shell(f"for name in {names}; do kill -$name {pid}; done; sleep 0.1").check()
            result = session.run("x")
            assert (result.value, result.state_lost, result.stderr) == ("5", False, ""), handlers
        assert session.run("len(seen)").value == "8"  # Each step begins with the interpreter's own SIGINT.


def test_the_code_sees_its_own_handlers_and_they_work_in_a_step(session):
    session.run("import os, signal, time\ndef late(*_): raise TimeoutError")
    is_traced = "'TracerPid:\\t0' not in open('/proc/self/status').read()"
    assert session.run(is_traced).value == "False"
    look = (
        "signal.signal(signal.SIGALRM, late), signal.getsignal(signal.SIGALRM) is late, signal.getsignal(15)"
    )
    assert session.run(look).value == "(<Handlers.SIG_DFL: 0>, True, <Handlers.SIG_DFL: 0>)"
    assert session.run(is_traced).value == "True"
    assert session.run("signal.setitimer(0, 0.01); time.sleep(30)").error.name == "TimeoutError"
    assert session.run("signal.signal(9, late)").error.name == "OSError"
    ended = session.run("os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)")
    assert (ended.signal, ended.state_lost) == (signal.SIGTERM, True)


def test_workers_and_programs_end_at_a_signal_as_usual(session):
    source = """
import multiprocessing, os, subprocess, time
def ended_by(number):
    worker = multiprocessing.Process(target=time.sleep, args=[30])
    worker.start(); os.kill(worker.pid, number); worker.join()
    program = subprocess.Popen(['sleep', '30'])
    program.send_signal(number)
    return -worker.exitcode, -program.wait()
all(ended_by(number) == (number, number) for number in [15, 1, 10, 14] * 5)
"""
    assert session.run(source).value == "True"
    mark = session.checkpoint()
    session.rollback(mark)
    session.shell(f"kill -TERM {session.run('os.getpid()').value}; sleep 0.1").check()
    assert session.run("ended_by(15)").value == "(15, 15)"


def test_a_branch_carries_what_the_notebook_made(box):
    with box.session() as session:
        session.run("from IPython.display import HTML, display\npage = HTML('<b>')\nfound = !echo a\ndef say():\n    !echo said")  # fmt: skip
        session.run("(n for n in 'ab')")  # `_` is not a variable that could be lost.
        with session.branch() as other:
            result = other.run("say(); display(page); found")
            assert (other.variables_lost, result.stdout, result.value) == ([], "said\n", "['a']")
            assert result.displays[0].html == "<b>"
        session.run("numbers = (n for n in 'ab')")
        with session.branch() as other:
            assert "could not be copied to this branch: numbers" in other.run("1").for_model()
            assert other.run("1").stderr == ""
