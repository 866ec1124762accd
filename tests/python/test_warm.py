"""A fork of the warm interpreter against a new one."""

import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import Sleeper, printed
from warm_programs import PROGRAMS

import agentbox

CALL = {
    "input": "typed",
    "env": {"OWN": "value", "TZ": "Asia/Tokyo"},
    "files": {
        "helper.py": "",
        "struct.py": "from _struct import *\nfrom _struct import _clearcache\nMINE = 1",
    },
}


def effects(result):
    streams = [re.sub(r"0x[0-9a-f]{6,}", "0x", text) for text in (result.stdout, result.stderr)]
    return result.outcome, result.exit_code, result.signal, *streams, result.files


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_warm_call_behaves_as_a_cold_one(warm_and_cold, name):
    warm, cold = (each.run(PROGRAMS[name], **CALL) for each in warm_and_cold)
    assert (warm.enforced.warm, cold.enforced.warm) == (True, False)
    assert effects(warm) == effects(cold)


def test_common_modules_are_not_executed_again(box, cold_box):
    source = """
        import sys
        executed = []
        sys.addaudithook(lambda event, details: event == "exec" and executed.append(details))
        from typing import List
        print(len(executed))
    """
    assert int(printed(cold_box, source)) > 0
    assert printed(box, source) == "0"


def test_a_change_to_a_common_module_is_not_seen_by_the_next_call(box):
    source = "import re; print(hasattr(re, 'mark')); re.mark = 1"
    assert {result.stdout for result in box.map([source] * 6)} == {"False\n"}


def test_a_call_that_waited_as_a_spare_is_like_any_other():
    source = "import os, sys; print(sorted(globals()), list(sys.modules), sys.exc_info(), os.listdir(), os.stat(__file__).st_mode)"
    with agentbox.Sandbox() as box:
        box.run("")
        time.sleep(0.5)
        assert printed(box, source) == printed(agentbox.Sandbox(agentbox.Policy(warm=False)), source)


def test_a_program_that_forges_its_exit_is_ended_with_all_that_it_started(either_box):
    sleeper = Sleeper()
    result = either_box.run(
        "import ctypes, signal, subprocess, time\n"
        f"subprocess.Popen({sleeper.argv})\n"
        "open('kept', 'w').close()\n"
        "ctypes.CDLL(None).sigqueue(1, signal.SIGUSR1, ctypes.c_void_p(7))\n"
        "time.sleep(20); print('ran on')"
    )
    assert (result.exit_code, result.stdout, result.files) == (7, "", {"kept": b""})
    assert not sleeper.pids()


def test_a_plain_signal_to_init_is_no_exit(box):
    assert (
        printed(box, "import os, signal, time; os.kill(1, signal.SIGUSR1); time.sleep(0.1); print('on')")
        == "on"
    )


def test_a_cold_call_is_python_u_b_main_py(cold_box, tmp_path):
    source = (
        "import sys; print(sys.argv, sys.flags.dont_write_bytecode, sys.stdout.write_through, sys.prefix)"
    )
    (tmp_path / "main.py").write_text(source)
    plain = subprocess.check_output([sys.executable, "-u", "-B", "main.py"], cwd=tmp_path, text=True)
    assert cold_box.run(source).stdout == plain


@pytest.mark.parametrize(
    ("options", "source", "expected"),
    [
        ({"env": {"PYTHONHASHSEED": "0"}}, "import sys; print(sys.flags.hash_randomization)", "0"),
        ({"env": {"PYTHONPATH": "lib"}, "files": {"lib/m.py": "print(1)"}}, "import m", "1"),
        ({"env": {"HOME": "/tmp"}}, "import site; print(site.getuserbase())", "/tmp/.local"),
        (
            {"cwd": "/tmp", "files": {"m.py": ""}},
            "import m, os; print(os.getcwd(), __file__)",
            "/tmp /workspace/main.py",
        ),
    ],
)
def test_a_call_that_changes_the_start_runs_cold(box, options, source, expected):
    result = box.run(source, **options)
    assert (result.stdout.strip(), result.enforced.warm) == (expected, False)


@pytest.fixture(scope="module")
def preloaded():
    with agentbox.Sandbox(preload=["pandas", "numpy.random", "matplotlib.pyplot", "random", "ssl"]) as box:
        yield box


class TestPreload:
    def test_the_modules_are_there_already(self, preloaded):
        assert printed(preloaded, "import sys; print('pandas' in sys.modules)") == "True"

    def test_they_work_as_they_do_cold(self, preloaded, cold_box):
        source = textwrap.dedent("""
            import matplotlib.pyplot as plt, numpy as np, pandas as pd
            print(pd.DataFrame(np.ones((400, 400)) @ np.ones((400, 400))).sum().sum())
            plt.plot([1, 2])
            plt.savefig("a.png")
        """)
        warm = preloaded.run(source).check()
        assert warm.enforced.warm
        assert effects(warm) == effects(cold_box.run(source))

    def test_random_state_is_fresh(self, preloaded):
        source = """import numpy, random, ssl, tempfile, uuid
print(random.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex(), uuid.uuid4(), tempfile.mktemp())"""
        values = [value for result in preloaded.map([source] * 6) for value in result.stdout.split()]
        assert len(set(values)) == 30

    def test_a_change_to_a_module_is_not_seen_by_the_next_call(self, preloaded):
        source = "import pandas; print(hasattr(pandas, 'mark')); pandas.mark = 1"
        assert {result.stdout for result in preloaded.map([source] * 6)} == {"False\n"}

    def test_the_workspace_still_comes_first(self, preloaded):
        assert printed(preloaded, "import pandas", files={"pandas.py": "print('mine')"}) == "mine"

    def test_a_variable_that_a_module_read_still_counts(self, preloaded):
        source = "import matplotlib; print(matplotlib.get_backend())"
        assert printed(preloaded, source, env={"MPLBACKEND": "svg"}) == "svg"
        assert preloaded.run(source, env={"UNRELATED": "1"}).enforced.warm

    @pytest.mark.parametrize(
        ("module", "message"),
        [
            ("import no_such_module", "No module named 'no_such_module'"),
            (
                "import threading, time; threading.Thread(target=time.sleep, args=[50]).start()",
                "a thread running",
            ),
            ("kept = open('/dev/null')", "a file open"),
            ("import mmap; kept = mmap.mmap(-1, 10)", "shared memory"),
        ],
    )
    def test_a_module_that_forks_cannot_share_is_refused(self, tmp_path, module, message):
        (tmp_path / "unfit.py").write_text(module)
        policy = agentbox.Policy(
            environment={"PYTHONPATH": str(tmp_path)}, languages={"python": {"expose": [tmp_path]}}
        )
        with pytest.raises(agentbox.PolicyError, match=f'preload "unfit": .*{message}'):
            agentbox.Sandbox(policy, preload=["unfit"])


def test_start_up_files_in_an_input_are_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customized')")
    with agentbox.Sandbox(agentbox.Policy(environment={"PYTHONPATH": "/mine"})) as box:
        assert box.run("", read=[f"{tmp_path}:/mine"]).stdout == "customized\n"


def test_an_interpreter_that_cannot_be_a_template_runs_cold(tmp_path):
    Path(tmp_path, "ctypes.py").write_text("raise ImportError('built without ctypes')")
    policy = agentbox.Policy(
        environment={"PYTHONPATH": str(tmp_path)}, languages={"python": {"expose": [tmp_path]}}
    )
    with agentbox.Sandbox(policy) as box:
        results = [box.run("print(1)") for _ in range(3)]
    assert {(result.stdout, result.enforced.warm) for result in results} == {("1\n", False)}
    with pytest.raises(agentbox.HostError, match="built without ctypes"):
        agentbox.Sandbox(policy, preload=["json"])


def test_a_program_may_replace_its_main_module(box):
    """Its globals must outlive it. Whether their loss would crash depends on what is allocated next."""
    start = "import sys\nsys.stdout.reconfigure(write_through=False)\nsys.modules['__main__'] = sys\n"
    results = box.map(f"{start}print('x' * {size})" for size in range(0, 640, 16))
    assert {each.exit_code for each in results} == {0}
