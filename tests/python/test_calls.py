"""The Python interface: results, streaming, map, asyncio, threads and forks."""

import asyncio
import contextlib
import errno
import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, Sleeper, eventually, python_command

import agentbox
from agentbox import Job


def test_the_module_has_a_default_sandbox():
    assert agentbox.run("print(6 * 7)").stdout == "42\n"
    assert agentbox.exec(["sort"], input="b\na\n").stdout == "a\nb\n"


def test_a_result_is_a_readable_value(box):
    result = box.run("import os; os.write(1, b'a\\xff'); open('f', 'w').close(); exit(3)")
    assert (result.ok, result.stdout, result.stdout_bytes) == (False, "a\ufffd", b"a\xff")
    assert repr(result) == "Result(outcome='exited', exit_code=3, stdout='a\ufffd', files=['f'])"
    assert f"{result.outcome}" == "exited"
    assert pickle.loads(pickle.dumps(result)) == result


def test_check_raises_with_harmless_text(box):
    with pytest.raises(agentbox.RunError) as failure:
        box.run(r"exit('\x1b[2Jboom')").check()
    assert str(failure.value) == "the program exited with 1\n  \\x1b[2Jboom"
    assert pickle.loads(pickle.dumps(failure.value)).result.exit_code == 1


@pytest.mark.parametrize(
    ("program", "reason"), [("no-such", errno.ENOENT), ("", errno.ENOENT), ("./data", errno.EACCES)]
)
def test_a_program_that_cannot_start_is_a_result(box, program, reason):
    result = box.exec([program], files={"data": ""})
    assert (result.outcome, result.exit_code, result.start_errno) == ("not_started", None, reason)
    assert f'cannot run "{program}"' in result.stderr


def test_a_call_can_lift_the_timeout():
    with agentbox.Sandbox(agentbox.Policy(limits={"timeout": 0.01})) as box:
        assert box.exec(["sleep", "0.2"], timeout="none").ok


def test_a_megabyte_of_arguments_passes(box):
    assert box.exec(["sh", "-c", "echo $#", "sh", *["x" * 1000] * 1000]).stdout == "1000\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda box: box.exec("ls -l"), "expected a list"),
        (lambda box: box.exec([]), "empty"),
        (lambda box: box.exec(["echo", "a\0b"]), "NUL"),
        (lambda box: box.exec(["echo", *["x" * 1000] * 3000]), "argv and env"),
        (lambda box: box.run(None), "source: expected text"),
        (lambda box: box.run("#" * (16 << 20) + "#"), "more than the most, 16MiB"),
        (lambda box: box.run("", env={"A=B": ""}), "not a variable's name"),
        (lambda box: box.run("", env={"A": 1}), "expected text"),
        (lambda box: box.run("", timeout=0), "timeout: 0s is out of range"),
        (lambda box: box.run("", timeout=-1), "timeout: "),
        (lambda box: box.run("", cwd="/nowhere"), 'cwd: cannot enter "/nowhere"'),
        (lambda box: box.map("print(1)"), "jobs: expected"),
        (lambda box: box.map([], parallel=0), "parallel"),
    ],
)
def test_a_bad_request_is_refused(box, call, message):
    with pytest.raises(agentbox.PolicyError, match=message):
        call(box)


class TestStreaming:
    def test_it_is_not_cut_and_splits_no_character(self, box):
        out, err = [], []
        source = "import os; print('€' * 1_000_000, end=''); os.write(2, b'e\\xe2')"
        result = box.run(source, on_stdout=out.append, on_stderr=err.append)
        assert ("".join(out), "".join(err)) == ("€" * 1_000_000, "e\ufffd")
        assert (len(result.stdout_bytes), result.truncated) == (1 << 20, True)

    def test_a_callbacks_exception_kills_the_cell(self, box):
        sleeper = Sleeper()
        with pytest.raises(ZeroDivisionError):
            box.exec(
                ["sh", "-c", 'echo; exec "$@"', "sh", *sleeper.argv],
                on_stdout=lambda _: eventually(sleeper.pids)[0] / 0,
            )
        eventually(lambda: not sleeper.pids())

    def test_a_stuck_callback_does_not_delay_the_timeout(self, box):
        sleeper = Sleeper()
        script = f"{' '.join(sleeper.argv)} & sleep 0.2; yes | head -c 500M"
        result = box.run(
            script, language="bash", timeout=1, on_stdout=lambda _: eventually(lambda: not sleeper.pids())
        )
        assert result.outcome == "timeout"

    def test_a_slow_callback_does_not_turn_an_exit_into_a_timeout(self, box):
        pause = iter([1.5])
        result = box.exec(
            ["head", "-c", "1100K", "/dev/zero"], timeout=1, on_stdout=lambda _: time.sleep(next(pause, 0))
        )
        assert result.ok


class TestMap:
    def test_it_keeps_the_order(self, box):
        jobs = [f"import time; time.sleep({number % 3 / 50}); print({number})" for number in range(30)]
        assert [int(result.stdout) for result in box.map(jobs)] == list(range(30))

    def test_it_takes_jobs_and_shared_options(self, box):
        jobs = ["echo a", Job("print('b')"), Job(argv=["cat"], input="c\n")]
        assert [result.stdout for result in box.map(jobs, language="bash")] == ["a\n", "b\n", "c\n"]

    def test_shared_options_fill_in_what_a_job_leaves_out(self, box):
        jobs = [Job(argv=["cat"]), Job(argv=["cat"], input="")]
        assert [result.stdout for result in box.map(jobs, input="shared")] == ["shared", ""]

    def test_it_keeps_its_sandbox_alive(self):
        results = agentbox.Sandbox().map(["pass"] * 20)
        assert [result.outcome for result in results] == ["exited"] * 20

    def test_waiting_for_the_reader_is_not_timed(self, box):
        jobs = [
            Job(argv=["sleep", "2"]),
            Job(argv=["head", "-c", "9M", "/dev/zero"], on_stdout=len, timeout=1),
        ]
        assert [result.outcome for result in box.map(jobs, parallel=2)] == ["exited", "exited"]

    def test_it_is_lazy(self, box):
        taken = itertools.count()
        results = box.map((f"print({number})" for number in taken), parallel=2)
        assert [next(results).stdout for _ in range(3)] == ["0\n", "1\n", "2\n"]
        assert next(taken) <= 3 + 2 * 64

    def test_it_runs_as_many_at_once_as_it_is_told(self, box):
        sleeper = Sleeper()
        source = (
            "import os, time; began = time.monotonic(); {}; time.sleep(0.5); print(began, time.monotonic())"
        )
        held = source.format(f"os.system({' '.join(sleeper.argv)!r})")

        def release_once_three_run():
            eventually(lambda: len(sleeper.pids()) == 3)
            for pid in sleeper.pids():
                os.kill(pid, signal.SIGKILL)

        with ThreadPoolExecutor(1) as thread:
            released = thread.submit(release_once_three_run)
            results = list(box.map([held] * 3 + [source.format("pass")] * 4, parallel=3))
            released.result()
        spans = [tuple(map(float, result.stdout.split())) for result in results]
        assert max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans) == 3

    def test_an_error_can_take_its_jobs_place(self, box):
        jobs = ["print(1)", Job("", language="cobol"), 5, Job("", cwd="/nowhere"), "print(2)"]
        kinds = [type(each).__name__ for each in box.map(jobs, return_exceptions=True)]
        assert kinds == ["Result", "PolicyError", "PolicyError", "PolicyError", "Result"]
        results = box.map(jobs)
        assert next(results).ok
        with pytest.raises(agentbox.PolicyError, match="cobol"):
            next(results)

    def test_the_jobs_own_error_comes_after_the_results_before_it(self, box):
        results = box.map(f"print({1 // number})" for number in (1, 0))
        assert next(results).stdout == "1\n"
        with pytest.raises(ZeroDivisionError):
            next(results)

    def test_dropping_it_kills_what_runs(self, box):
        sleeper = Sleeper()
        results = box.map(["", Job(argv=sleeper.argv)], parallel=2)
        next(results)
        eventually(sleeper.pids)
        del results
        eventually(lambda: not sleeper.pids())


class TestAsyncio:
    def test_calls_overlap_without_threads(self, box):
        sleeper = Sleeper()

        async def main():
            tasks = [asyncio.create_task(box.aexec(sleeper.argv)) for _ in range(50)]
            deadline = time.monotonic() + PATIENCE
            while len(sleeper.pids()) < 50 and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
            alive = len(sleeper.pids())
            answer = await box.arun("print(6 * 7)")
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            return alive, answer.stdout, all(task.cancelled() for task in tasks)

        assert asyncio.run(main()) == (50, "42\n", True)
        eventually(lambda: not sleeper.pids())

    def test_waiting_in_the_queue_is_not_timed(self):
        async def main():
            async with agentbox.Sandbox(max_cells=1) as box:
                first = box.aexec(["sleep", "500"], timeout=2.5)
                return await asyncio.gather(first, *(box.aexec(["true"], timeout=2) for _ in range(5)))

        assert [result.outcome for result in asyncio.run(main())] == ["timeout"] + ["exited"] * 5

    def test_callbacks_run_in_the_loop(self, box):
        async def main():
            loops = []
            await box.arun("print()", on_stdout=lambda _: loops.append(asyncio.get_running_loop()))
            return loops == [asyncio.get_running_loop()]

        assert asyncio.run(main())


def test_waiting_frees_the_gil_and_closing_cancels():
    sleeper = Sleeper()
    with ThreadPoolExecutor(8) as threads, agentbox.Sandbox() as box:
        calls = [
            threads.submit(box.exec, ["sh", "-c", 'echo begun; exec "$@"', "sh", *sleeper.argv])
            for _ in range(8)
        ]
        eventually(lambda: len(sleeper.pids()) == 8)
    assert {(call.result().outcome, call.result().stdout) for call in calls} == {("cancelled", "begun\n")}
    assert not sleeper.pids()
    with pytest.raises(agentbox.PolicyError, match="closed"):
        box.run("")


@pytest.mark.parametrize(
    "call", ["box.exec(argv)", "list(box.map([Job(argv=argv)]))", "asyncio.run(box.aexec(argv))"]
)
def test_ctrl_c_kills_the_cell_and_spares_the_sandbox(call):
    sleeper = Sleeper()
    host = f"""
        import asyncio, signal
        from agentbox import *
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box, argv = Sandbox(), {sleeper.argv}
        try: {call}
        except KeyboardInterrupt: print(box.run("print('on')", input=input()).stdout, end="")
    """
    with subprocess.Popen(python_command(host), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        eventually(sleeper.pids)
        process.send_signal(signal.SIGINT)
        eventually(lambda: not sleeper.pids())
        assert process.communicate(b"\n")[0] == b"on\n"


@pytest.mark.parametrize(
    "call", ["box.exec(argv)", "list(box.map([Job(argv=argv)]))", "box.session().exec(argv)"]
)
def test_an_interruption_that_is_no_signal_ends_a_call_too(call):
    host = f"""
        import _thread, signal, threading
        from agentbox import *
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box, argv = Sandbox(Policy(limits={{"timeout": None}})), {Sleeper().argv}
        threading.Timer(0.3, _thread.interrupt_main).start()
        try: {call}
        except KeyboardInterrupt: print("interrupted")
    """
    assert subprocess.check_output(python_command(host), timeout=PATIENCE) == b"interrupted\n"


def square_in_a_cell(number):
    return int(agentbox.run(f"print({number} ** 2)").stdout)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_busy_sandbox_keeps_working_after_a_fork():
    assert square_in_a_cell(3) == 9
    with ThreadPoolExecutor(3) as threads:
        in_parent = threads.map(square_in_a_cell, range(150))
        with contextlib.closing(multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1)) as pool:
            in_children = pool.map_async(square_in_a_cell, range(9), chunksize=1).get(PATIENCE)
        pool.join()
        assert list(in_parent) == [number**2 for number in range(150)]
    assert in_children == [number**2 for number in range(9)]
