"""A host process that is too busy to stop a program on time gives the same verdict as one that is not."""

import os
import signal
import subprocess
import time

import pytest
from support import PATIENCE, command_line, descendants_of, eventually, python_command

HOST = """
    import os, signal, agentbox
    with agentbox.Sandbox(agentbox.Policy(limits={limits})) as box:
        runner = box.session() if {is_step} else box
        print(runner.exec({argv}, on_stdout=lambda _: os.kill(os.getpid(), signal.SIGSTOP)).outcome)
"""


def outcome_with_host_stopped(program, limits, is_step=False, pause=0):
    """The host stops at the program's first output, and goes on `pause` seconds after the program's end."""
    argv = ["python3", "-c", f"import os, time\nos.write(1, b'x')\n{program}"]
    source = HOST.format(limits=limits, is_step=is_step, argv=argv)
    with subprocess.Popen(python_command(source), stdout=subprocess.PIPE, text=True) as host:
        try:
            os.waitid(os.P_PID, host.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            eventually(lambda: argv not in map(command_line, descendants_of(host.pid)))
            time.sleep(0.1 + pause)  # For init to send its report.
        finally:
            host.send_signal(signal.SIGCONT)
        return host.communicate(timeout=PATIENCE)[0].strip()


@pytest.mark.parametrize("is_step", [False, True])
@pytest.mark.parametrize("ending", ["", "os.abort()"])
def test_a_program_that_ends_after_its_timeout_has_timed_out(is_step, ending):
    assert outcome_with_host_stopped(f"time.sleep(0.7)\n{ending}", {"timeout": 0.5}, is_step) == "timeout"


def test_a_program_that_ends_after_its_cpu_time_has_reached_the_limit():
    program = "while time.process_time() < 0.7: pass"
    assert outcome_with_host_stopped(program, {"cpu_time": 0.5}) == "cpu_limit"


def test_a_program_that_ends_in_time_has_exited_however_late_the_host_is():
    assert outcome_with_host_stopped("time.sleep(0.1)", {"timeout": 4}, pause=4) == "exited"
