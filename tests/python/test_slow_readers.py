"""How fast the caller takes a call's output does not decide the call's verdict."""

import os
import random
import threading

from support import PATIENCE, Sleeper, eventually

import agentbox

NUMBERED = """
import os, random
random.seed(1)
for number in range(3000):
    os.write(1 + number % 2, b"%d" % number * random.choice([1, 3000]))
os.execvp("sleep", {argv})
"""


def test_a_program_runs_to_its_end_while_the_callback_is_stuck(box):
    """Its 16 MB would not fit in the queue's memory."""
    sleeper, heard = Sleeper(), {1: [], 2: []}

    def hear(text):
        if not heard[1]:
            [pid] = eventually(sleeper.pids)
            os.kill(pid, 15)
        heard[1].append(text)

    result = box.run(NUMBERED.format(argv=sleeper.argv), on_stdout=hear, on_stderr=heard[2].append)
    generator = random.Random(1)
    written = [str(number) * generator.choice([1, 3000]) for number in range(3000)]
    assert result.signal == 15
    assert ("".join(heard[1]), "".join(heard[2])) == ("".join(written[::2]), "".join(written[1::2]))


def test_a_job_of_a_map_runs_out_of_time_before_its_reader_comes(box):
    sleeper = Sleeper()
    floods = f"import os, threading\nthreading.Thread(target=print, args=['x' * (8 << 20)]).start()\nos.system('{' '.join(sleeper.argv)}')"

    def hold_up_the_reader(_):
        eventually(sleeper.pids)
        eventually(lambda: not sleeper.pids())

    heard = []
    jobs = [
        agentbox.Job("print(end='.')", on_stdout=hold_up_the_reader),
        agentbox.Job(floods, timeout=2, on_stdout=heard.append),
    ]
    assert [each.outcome for each in box.map(jobs, parallel=2)] == ["exited", "timeout"]
    assert len("".join(heard)) == (8 << 20) + 1


def test_a_slow_callback_is_not_handed_all_the_backlog_of_a_timeout(box):
    heard, never = [], threading.Event()

    def hear(text):
        heard.append(len(text))
        never.wait(0.5)

    source = "import time\nfor _ in range(100): print('x' * (1 << 20))\ntime.sleep(99)"
    result = box.run(source, timeout=1, on_stdout=hear)
    assert (result.outcome, result.truncated) == ("timeout", True)
    assert sum(heard) < 50 << 20


def test_with_no_temporary_folder_the_program_waits_and_nothing_is_lost(box, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/nonexistent")
    heard, never = [], threading.Event()

    def hear(text):
        never.wait(0 if heard else 0.3)
        heard.append(text)

    assert box.run("for n in range(8): print(str(n) * (1 << 20))", on_stdout=hear, timeout=PATIENCE).ok
    assert "".join(heard) == "".join(str(n) * (1 << 20) + "\n" for n in range(8))
