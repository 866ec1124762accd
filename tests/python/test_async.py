"""No async call needs a thread while it waits, or blocks its event loop."""

import asyncio
import fcntl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, python_command

import agentbox


def with_one_thread(main):
    async def limited():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.wait_for(main(), 2 * PATIENCE)

    return asyncio.run(limited())


@pytest.mark.parametrize(
    "options",
    [{"max_cells": 2, "spare_cells": 0}, {"policy": agentbox.Policy(tenants={"*": {"concurrency": 2}})}],
)
def test_many_tasks_take_turns_at_a_few_sessions(options):
    async def work(box, number):
        async with await box.asession(tenant="acme") as session:
            await session.awrite_file("number", str(number))
            return (await session.arun("int(open('number').read())")).value

    async def main():
        async with agentbox.Sandbox(**options) as box:
            return await asyncio.gather(*(work(box, number) for number in range(14)))

    assert with_one_thread(main) == [str(number) for number in range(14)]


def test_branches_wait_their_turn_too():
    async def work(trunk):
        async with await trunk.abranch() as branch:
            return await branch.aread_file("kept")

    async def main():
        async with agentbox.Sandbox(max_cells=2, spare_cells=0) as box, await box.asession() as trunk:
            await trunk.awrite_file("kept", "yes")
            return await asyncio.gather(*(work(trunk) for _ in range(4)))

    assert with_one_thread(main) == [b"yes"] * 4


def test_a_cancelled_task_gives_up_its_turn():
    async def main():
        async with agentbox.Sandbox(max_cells=1, spare_cells=0) as box:
            async with await box.asession():
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(box.asession(), 0.2)
            return (await box.arun("print(1)")).stdout

    assert with_one_thread(main) == "1\n"


def test_writing_to_a_process_that_is_not_reading_holds_no_thread(box):
    async def main():
        async with await box.asession() as session:
            process = session.spawn(["sh", "-c", "until [ -e go ]; do sleep 0.02; done; wc -c"])

            async def write():
                for _ in range(6):
                    await process.awrite(bytes(1 << 20))
                process.close_input()

            writing, line = asyncio.create_task(write()), asyncio.create_task(process.areadline())
            await asyncio.sleep(0.2)
            assert not writing.done()
            await session.awrite_file("go", "")
            return await line

    assert with_one_thread(main) == b"%d\n" % (6 << 20)


class TestWithASlowLog:
    """Writers of a log take turns by a lock, which these tests hold until the loop has shown that it runs."""

    async def hold_for_a_while(self, log):
        with open(log) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            rescue = threading.Timer(PATIENCE / 3, fcntl.flock, [file, fcntl.LOCK_UN])
            rescue.start()
            await asyncio.sleep(0.5)
            loop_ran = not rescue.finished.is_set()
            rescue.cancel()
        return loop_ran

    def test_a_call_starts_off_the_loop(self, tmp_path):
        async def main():
            async with agentbox.Sandbox(audit_log=tmp_path / "log") as box:
                await box.arun("")
                holding = asyncio.create_task(self.hold_for_a_while(tmp_path / "log"))
                await asyncio.sleep(0)
                result = await box.arun("print(1)")
                return holding.done(), await holding, result.stdout

        assert with_one_thread(main) == (True, True, "1\n")

    def test_a_tool_is_recorded_off_the_loop_and_runs_on_it(self, tmp_path):
        holding, threads = [], set()

        def hold(_):
            threads.add(threading.current_thread())
            holding.append(asyncio.ensure_future(self.hold_for_a_while(tmp_path / "log")))

        async def main():
            tools = {"where": lambda: threads.add(threading.current_thread())}
            async with (
                agentbox.Sandbox(audit_log=tmp_path / "log") as box,
                await box.asession(tools=tools) as session,
            ):
                source = "import time; print(end='.'); time.sleep(0.1); where()"
                (await session.arun(source, on_stdout=hold)).check()
                return await holding[0]

        assert with_one_thread(main)
        assert threads == {threading.main_thread()}

    def test_steps_keep_the_order_of_their_tasks(self, tmp_path):
        async def main():
            async with agentbox.Sandbox(audit_log=tmp_path / "log") as box, await box.asession() as session:
                await session.arun("seen = []")
                await asyncio.gather(*(session.arun(f"seen.append({number})") for number in range(40)))
                return (await session.arun("seen == list(range(40))")).value

        assert asyncio.run(main()) == "True"


@pytest.mark.parametrize(
    "work",
    [
        "session.read_file('/etc/passwd')",
        "box.session().close()",
        "box.run('print(1)', on_stdout=lambda _: time.sleep(0.01))",
        "session.run('slow()')",
        "list(box.map(time.sleep(0.01) or '1' for _ in range(9)))",
    ],
)
def test_the_host_exits_cleanly_with_daemon_threads_in_calls(work):
    """The object's slow end gives the threads time to wake while the interpreter shuts down."""
    host = f"""
        import agentbox, threading, time
        box = agentbox.Sandbox()
        session = box.session(tools={{"slow": lambda: time.sleep(0.01)}})
        def repeat():
            while True: {work}
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(0.2)
        time.slow = Slow()
        for _ in range(3): threading.Thread(target=repeat, daemon=True).start()
        time.sleep(0.3)
    """
    ran = subprocess.run(python_command(host), capture_output=True, text=True, timeout=PATIENCE)
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize("place", ["on_stdout", "on_stderr", "on_violation"])
def test_an_async_callback_is_refused_before_the_code_runs(session, place):
    async def callback(_):
        raise AssertionError

    with pytest.raises(agentbox.PolicyError, match=f"{place}: it is never awaited"):
        session.exec(["touch", "ran"], **{place: callback})
    assert session.list_files(".") == []
