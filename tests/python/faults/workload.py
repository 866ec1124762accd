"""Calls of every kind. Each has a mark, by which its result is known to be its own."""

import asyncio
import contextlib

POLICY = {"limits": {"memory": "64MiB", "processes": 16, "disk": "4MiB", "output": "64KiB", "timeout": "2m"}}


def python(box, mark):
    source = "import os; print(input(), os.environ['MARK'], *sorted(os.listdir()), *os.listdir('/tmp')); open('/tmp/left', 'w')"
    result = box.run(source, input=mark, env={"MARK": mark}, files={mark: ""})
    assert (result.stdout, result.files, result.ok) == (f"{mark} {mark} {mark} main.py\n", {}, True), result


def native(box, mark):
    result = box.exec(["sh", "-c", "cat >out; echo $0 >&2; exit 3", mark], input=mark)
    assert (result.stderr, result.files, result.exit_code) == (f"{mark}\n", {"out": mark.encode()}, 3), result


def timeout(box, mark):
    result = box.exec(["sh", "-c", "echo $0; sleep 100 & sleep 100", mark], timeout=0.02)
    assert result.outcome == "timeout" and result.stdout in ("", f"{mark}\n"), result


def cancellation(box, mark):
    async def give_up_on_it():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(box.aexec(["sleep", "100"]), int(mark, 16) % 20 / 1000)
            raise AssertionError("it ended by itself")

    asyncio.run(give_up_on_it())


def out_of_memory(box, mark):
    result = box.run(f"print({mark!r}); b'x' * (200 << 20)")
    assert result.outcome == "out_of_memory" and result.stdout in ("", f"{mark}\n"), result


def violation(box, mark):
    result = box.run(f"open('/usr/{mark}', 'w')")
    assert [each.target for each in result.violations if each.severity != "low"] == [f"/usr/{mark}"], result


def flood(box, mark):
    result = box.exec(["sh", "-c", "yes $0 | head -c 300000; kill -9 $$", mark])
    assert (result.truncated, result.signal, result.stdout[:999]) == (True, 9, (f"{mark}\n" * 999)[:999]), (
        result
    )


def session(box, mark):
    with box.session(tools={"mark": lambda: mark}) as opened:
        background = opened.spawn(["sleep", "100"])
        opened.run("kept = mark()").check()
        assert opened.run("kept").value == repr(mark)
        assert background.poll() is None, background.poll()


KINDS = {
    python: 45,
    native: 35,
    violation: 6,
    timeout: 4,
    cancellation: 5,
    flood: 2,
    session: 2,
    out_of_memory: 1,
}


def any_call(box, chance):
    """Returns its kind."""
    [kind] = chance.choices(list(KINDS), list(KINDS.values()))
    kind(box, f"{chance.getrandbits(64):016x}")
    return kind.__name__
