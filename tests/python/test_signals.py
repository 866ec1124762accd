"""Watching a program must not change what its signals do to it."""

import signal
import subprocess
import textwrap

import pytest
from support import PATIENCE, REPOSITORY, alarms, eventually, printed, unconfined

import agentbox

SCENARIOS = [
    "timer",
    "posix_timer",
    "sent_by_child",
    "sent_to_group",
    "sent_by_pidfd",
    "sent_to_threads",
    "children_ending",
    "queued_in_order",
    "waiting_open",
    "waiting_read",
    "restarting_open",
    "stopped_and_continued",
    "ignored_in_write",
    "ignored_in_wait",
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Static, so that nothing can be preloaded into it."""
    path = tmp_path_factory.mktemp("signals") / "signals"
    source = REPOSITORY / "tests/python/programs/signals.c"
    subprocess.run(["cc", "-static", "-O1", "-pthread", "-o", path, source], check=True)
    return path


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"observe": {"reads": True}},
        {"isolation": "process"},
        {"isolation": "process", "observe": {"enabled": False}},
    ],
    ids=["default", "reads", "process", "process-unobserved"],
)
def any_box(request):
    with agentbox.Sandbox(agentbox.Policy(**request.param), spare_cells=0) as box:
        yield box


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_scenario_holds_with_no_sandbox(program, scenario, tmp_path):
    ran = subprocess.run(
        [program, scenario], cwd=tmp_path, capture_output=True, timeout=PATIENCE, start_new_session=True
    )
    assert ran.stdout == b"0 wrong\n"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_and_so_it_does_in_a_cell(any_box, program, scenario):
    result = any_box.exec([program, scenario], read=program, timeout=PATIENCE)
    assert (result.stdout, result.stderr, result.ok) == ("0 wrong\n", "", True)
    assert not result.violations


@pytest.mark.parametrize("scenario", ["timer", "sent_by_child", "waiting_open"])
def test_and_in_a_step_of_a_session(box, program, scenario):
    with box.session(read=program) as session:
        assert session.exec([program, scenario]).stdout == "0 wrong\n"


UNDER_A_TIMER = """
import os, signal, socket
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
{}
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_a_connect_that_returns_has_connected(either_box):
    work = """
        server = socket.create_server(("127.0.0.1", 0))
        for _ in range(3000):
            with socket.create_connection(server.getsockname()) as client:
                client.send(b"x")
                server.accept()[0].close()
    """
    assert either_box.run(UNDER_A_TIMER.format(textwrap.dedent(work))).check()


def test_refusals_keep_their_errors_and_are_counted_exactly(box):
    work = """
        errors = set()
        for _ in range(3000):
            try: os.mkdir("/usr/made")
            except OSError as error: errors.add(error.strerror)
        print(*errors)
    """
    result = box.run(UNDER_A_TIMER.format(textwrap.dedent(work)))
    assert result.stdout == "Read-only file system\n"
    assert [(each.target, each.count) for each in result.violations] == [("/usr/made", 3000)]


def test_a_signal_cuts_no_print_short(either_box):
    result = either_box.run(
        UNDER_A_TIMER.format("print(''.join(map(str, range(100_000))), end='.' * 400_000)")
    )
    assert result.stdout == "".join(map(str, range(100_000))) + "." * 400_000


def test_dash_keeps_its_redirections_while_its_children_end(any_box):
    script = "i=0; while [ $i -lt 1500 ]; do : & echo $i >> lines; i=$((i+1)); [ $((i%20)) = 0 ] && wait; done; wc -l < lines"
    result = any_box.exec(["dash", "-c", script])
    assert (result.stdout, result.stderr) == ("1500\n", "")


COUNTS_FAILURES = """
import os, signal
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
print("ready")
failures = 0
while len(heard) < 300:
    try: os.mkdir("d"); os.rmdir("d")
    except InterruptedError: failures += 1
signal.signal(signal.SIGINT, signal.SIG_IGN)
raise SystemExit(min(failures, 100))  # Not printed, since Ctrl-C makes a terminal drop its unread output.
"""


@pytest.mark.parametrize("terminal", [None, (24, 80)], ids=["sent", "typed"])
def test_a_signal_from_the_host_fails_no_call(session, terminal):
    process = session.spawn(["python3", "-uc", COUNTS_FAILURES], terminal=terminal)
    assert process.readline(timeout=PATIENCE).startswith(b"ready")

    def has_heard_enough():
        for _ in range(5):
            process._call.write(b"\x03") if terminal else process.signal(signal.SIGINT)
        return process.poll()

    assert eventually(has_heard_enough).exit_code == 0


def test_a_handler_of_a_preloaded_module_counts(tmp_path):
    (tmp_path / "alarmed.py").write_text("import signal\nsignal.signal(signal.SIGALRM, lambda *_: None)\n")
    policy = agentbox.Policy(
        environment={"PYTHONPATH": str(tmp_path)}, languages={"python": {"expose": [tmp_path]}}
    )
    source = """
        import os, signal
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(3000): os.mkdir("d"); os.rmdir("d")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    tmp_path.chmod(0o755)
    with agentbox.Sandbox(policy, preload=["alarmed"]) as box:
        assert box.run(textwrap.dedent(source)).check().enforced.warm


@pytest.mark.parametrize("runner", ["box", "session"])
def test_a_traced_child_can_be_reaped_once_its_pidfd_is_ready(runner, request):
    """tokio, and so uv, panics otherwise."""
    source = """
        import os, select, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        assert "TracerPid:\\t1" in open("/proc/self/status").read()
        for _ in range(200):
            child = os.fork() or os._exit(0)
            select.select([handle := os.pidfd_open(child)], [], [])
            assert os.waitpid(child, os.WNOHANG)[0] == child
            os.close(handle)
    """
    request.getfixturevalue(runner).exec(["python3", "-c", textwrap.dedent(source)]).check()


def test_a_program_that_nothing_signals_is_not_traced(either_box):
    """Test frameworks such as doctest stop at a breakpoint if they find a tracer."""
    source = """
        import re, signal, subprocess
        signal.signal(signal.SIGTERM, print)
        subprocess.run(["dash", "-c", "exec grep TracerPid /proc/self/status"])
        print(re.search("TracerPid.*", open("/proc/self/status").read())[0])
    """
    assert printed(either_box, source) == unconfined(source) == "TracerPid:\t0\nTracerPid:\t0"


def test_a_traced_program_still_may_not_trace(box):
    result = box.run(UNDER_A_TIMER.format("import ctypes; print(ctypes.CDLL(None).ptrace(0, 0, 0, 0))"))
    assert (result.stdout, alarms(result)) == ("-1\n", [("syscall", "ptrace", "high")])


def test_a_traced_program_ends_as_it_would_otherwise(box):
    crash = box.run(UNDER_A_TIMER.format("import ctypes; ctypes.string_at(0)"))
    assert crash.signal == signal.SIGSEGV
    assert (
        box.run(UNDER_A_TIMER.format("while True: os.mkdir('d'); os.rmdir('d')"), timeout=0.3).outcome
        == "timeout"
    )
