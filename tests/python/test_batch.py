"""agentbox batch."""

import contextlib
import gzip
import json
import os
import pty
import random
import signal
import subprocess
from pathlib import Path

import pandas
import psutil
import pytest
from support import COMMAND, PATIENCE, Sleeper, children_of, eventually

RESUMABLE = ("jobs.jsonl", "--results", "out.jsonl")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_jobs(jobs):
    Path("jobs.jsonl").write_text("".join(f"{json.dumps(job)}\n" for job in jobs))


def counting(count):
    return [{"id": n, "source": f"print({n})"} for n in range(count)]


def batch(*arguments, **options):
    command = [COMMAND, "batch", *arguments]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False, **options)


def records(data=None):
    return [
        json.loads(line) for line in (Path("out.jsonl").read_bytes() if data is None else data).splitlines()
    ]


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([COMMAND, "batch", *arguments], **{"stderr": subprocess.PIPE} | options) as process:
        try:
            yield process
        finally:
            process.kill()


def lines_written():
    return Path("out.jsonl").read_bytes().count(b"\n") if Path("out.jsonl").exists() else 0


def test_results_come_in_order_with_their_ids():
    write_jobs(
        [
            {
                "id": "slow",
                "source": "import time; time.sleep(0.3); print(input())",
                "input": "é",
                "expected": "é",
            },
            {
                "id": 2**63,
                "source": "echo $A; cat f",
                "language": "bash",
                "env": {"A": "1"},
                "files": {"f": "2"},
            },
            {"argv": ["sleep", "9"], "timeout": 0.1, "input": None},
            {"id": '\x1b"', "source": "exit(3)", "expected": ""},
        ]
    )
    done = batch("jobs.jsonl")
    assert (done.returncode, done.stderr) == (0, b"")
    assert [(r["id"], r["line"], r["outcome"], r["stdout"], r["passed"]) for r in records(done.stdout)] == [
        ("slow", 1, "exited", "é\n", True),
        (2**63, 2, "exited", "1\n2", None),
        (None, 3, "timeout", "", None),
        ('\x1b"', 4, "exited", "", False),
    ]


def test_the_policy_and_preload_apply():
    job = b'{"source": "import os, sys; print(os.environ[\\"A\\"], \\"json\\" in sys.modules)"}'
    assert (
        records(batch("--env", "A=1", "--preload", "json", "-", input=job).stdout)[0]["stdout"] == "1 True\n"
    )


def test_a_file_is_read_as_editors_save_it():
    done = batch("-", input=b'\xef\xbb\xbf{"source": ""}\r\n\r\n  \n {"source": ""} \r\n{"source": ""}')
    assert [(record["line"], record["ok"]) for record in records(done.stdout)] == [
        (1, True),
        (4, True),
        (5, True),
    ]
    wide = batch("-", input='{"source": ""}\n'.encode("utf-16"))
    assert (wide.returncode, wide.stderr) == (125, b"agentbox: the jobs are in UTF-16; save them as UTF-8\n")


@pytest.mark.parametrize("name", ["jobs.json", "jobs.json.gz"])
@pytest.mark.parametrize("layout", [{"lines": True}, {}, {"indent": 2}])
def test_a_table_is_read_as_pandas_exports_it(name, layout):
    table = pandas.DataFrame(
        {
            "id": [1, 2, 3],
            "source": ["print(int(input()) * 2)", "print(5 / 2)", "print('é')"],
            "input": [21, None, None],
            "expected": [42, 2.5, None],
            "model": ["a", None, "c"],
            "outcome": [[1], [], {"k": 0.5}],
        }
    )
    table.to_json(name, orient="records", **layout)
    done = batch(name)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [
        (r["id"], r["line"], r["passed"], r["model"], r["job_outcome"]) for r in records(done.stdout)
    ] == [
        (1, 1, True, "a", [1]),
        (2, 2, True, None, []),
        (3, 3, None, "c", {"k": 0.5}),
    ]


def test_nan_is_no_value_and_a_huge_integer_is_copied_exactly():
    nan = float("nan")
    write_jobs([{"id": 10**25, "source": "", "expected": nan, "timeout": nan, "loss": nan, "seed": 10**30}])
    [record] = records(batch("jobs.jsonl").stdout)
    assert [record[key] for key in ("id", "ok", "passed", "loss", "seed")] == [
        10**25,
        True,
        None,
        None,
        10**30,
    ]


def test_a_column_that_looks_misspelled_can_be_kept():
    write_jobs([{"source": "", "inptu": "x"}])
    assert batch("jobs.jsonl").returncode == 1
    assert records(batch("jobs.jsonl", "--keep", "inptu").stdout)[0]["inptu"] == "x"


def test_a_gzip_file_that_was_cut_short_is_not_taken_for_whole():
    data = gzip.compress("".join(f"{json.dumps(job)}\n" for job in counting(3)).encode())
    done = batch("-", input=data[:-12])
    assert (done.returncode, b"cut short" in done.stderr) == (125, True)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (b"print(1)", "not JSON"),
        (b'{"source": "\xff"}', "not JSON in UTF-8"),
        (b'["print(1)"]', "expected an object"),
        (b"[" * 100_000, "nested more than 1000 deep"),
        (b'{"id": 1e999}', "too large"),
        (b'{"id": 1e22, "source": ""}', "write it as text"),
        (b'{"id": 1}', "no source"),
        (b'{"task_id": "a", "completion": "x = 1"}', "no tests for its answer"),
        (b'{"source": 1}', "source: expected text"),
        (b'{"source\\u001b": ""}', 'did you mean "source"'),
        (b'{"source": "", "expcted": ""}', 'did you mean "expected"'),
        (b'{"source": "", "expected_output": ""}', 'did you mean "expected"'),
        (b'{"source": "", "test_lsit": ["assert 0"]}', 'did you mean "test_list"'),
        (b'{"source": {"0": "print(1)"}}', 'orient="records"'),
        (b'{"answer": "", "tests": "assert ("}', "neither Python nor JSON"),
        (b'{"source": "", "read": ["/etc"]}', 'cannot set "read"'),
        (b'{"source": "", "language": "cobol"}', "unknown language"),
        (b'{"source": "", "timeout": -1}', "timeout"),
        (b'{"source": "", "files": {"../a": ""}}', "files"),
        (b'{"source": "", "cwd": "/nowhere"}', "cannot enter"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_a_bad_line_is_reported_by_number_and_the_rest_run(line, says):
    done = batch("-", input=b'{"source": ""}\n\n' + line + b'\n{"source": ""}\n')
    first, bad, last = records(done.stdout)
    assert (done.returncode, first["ok"], bad["line"], last["ok"]) == (1, True, 3, True)
    assert says in bad["error"]
    assert done.stderr.decode() == f"agentbox: line 3: {bad['error']}\n"
    assert b"\x1b" not in done.stderr


def test_a_missing_runtime_is_only_that_lines_error():
    write_jobs([{"source": "", "language": "absent"}, {"source": ""}])
    Path("policy.toml").write_text('[languages.absent]\nfile = "a"\nrun = ["no-such-runtime"]')
    bad, good = records(batch("jobs.jsonl", "--policy", "policy.toml").stdout)
    assert ("no-such-runtime" in bad["error"], good["ok"]) == (True, True)


@pytest.mark.parametrize("jobs", ["absent.jsonl", "."])
def test_jobs_that_cannot_be_read_are_an_error(jobs):
    done = batch(jobs)
    assert (done.returncode, done.stdout) == (125, b"")
    assert jobs in done.stderr.decode()


def test_progress_is_shown_on_a_terminal():
    write_jobs([{"argv": ["sleep", "0.3"]}, {"argv": ["false"]}, {"argv": ["sleep", "0.8"]}])
    ours, theirs = pty.openpty()
    with running(*RESUMABLE, stderr=theirs) as process:
        os.close(theirs)
        assert process.wait(PATIENCE) == 0
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"\r\x1b[K2 jobs, 1 failed, 0 not run; " in shown
    assert b" left" in shown
    assert shown.endswith(b"\r\x1b[Kagentbox: 3 jobs, 1 failed, 0 not run\r\n")


def test_it_reads_no_faster_than_its_results_are_read():
    write_jobs([{"source": "print('x' * 9000)" + " " * 1000}] * 5000)
    with (
        open("jobs.jsonl", "rb", buffering=0) as jobs,
        running("-", "--parallel", "2", stdin=jobs, stdout=subprocess.PIPE) as process,
    ):
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1.5)
        assert jobs.tell() < 300_000


def test_a_result_does_not_wait_for_later_jobs():
    with running("-", "--results", "out.jsonl", stdin=subprocess.PIPE, bufsize=0) as process:
        for count in (1, 2, 3):
            process.stdin.write(b'{"source": ""}\n')
            eventually(lambda count=count: lines_written() == count)
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


def test_a_job_that_arrives_late_runs_beside_a_slow_one():
    first, second = Sleeper(), Sleeper()
    with running("-", "--parallel", "2", stdin=subprocess.PIPE, bufsize=0) as process:
        for sleeper in (first, second):
            process.stdin.write(json.dumps({"argv": sleeper.argv}).encode() + b"\n")
            eventually(sleeper.pids)
        assert first.pids()


def test_memory_does_not_grow_with_the_jobs():
    write_jobs([{"argv": ["true"], "input": "x" * 100_000}] * 900)
    with running(*RESUMABLE, "--parallel", "2") as process:
        eventually(lambda: lines_written() > 700)
        assert psutil.Process(process.pid).memory_info().rss < 60 << 20


class TestResuming:
    def test_no_result_is_lost_or_repeated(self):
        write_jobs(counting(400))
        chance = random.Random(4)
        for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
            before = Path("out.jsonl").read_bytes().rpartition(b"\n")[0] if lines_written() else b""
            wanted = lines_written() + chance.randrange(1, 40)
            with running(*RESUMABLE, "--parallel", "2") as process:
                eventually(lambda wanted=wanted: lines_written() >= wanted)
                process.send_signal(number)
                assert process.wait(PATIENCE) == (-9 if number == signal.SIGKILL else 128 + number)
            assert Path("out.jsonl").read_bytes().startswith(before)
        assert batch(*RESUMABLE).returncode == 0
        assert [(record["id"], record["stdout"]) for record in records()] == [
            (n, f"{n}\n") for n in range(400)
        ]

    def test_a_result_cut_short_anywhere_is_made_again(self):
        write_jobs(counting(2))
        batch(*RESUMABLE)
        first, second = Path("out.jsonl").read_bytes().splitlines(keepends=True)
        for tail in (second[:1], second[:6], second[:90], second[:-1], second[:3] + bytes(50), bytes(50)):
            Path("out.jsonl").write_bytes(first + tail)
            assert batch(*RESUMABLE).returncode == 0
            assert Path("out.jsonl").read_bytes().startswith(first)
            assert [record["id"] for record in records()] == [0, 1]

    def test_a_finished_batch_runs_only_jobs_that_were_added(self):
        write_jobs([{"id": "bad"}, *counting(2)])
        assert batch(*RESUMABLE).returncode == 1
        finished = Path("out.jsonl").read_bytes()
        assert (batch(*RESUMABLE).returncode, Path("out.jsonl").read_bytes()) == (1, finished)
        write_jobs([{"id": "bad"}, *counting(3)])
        batch(*RESUMABLE)
        assert records()[:3] == records(finished)
        assert records()[3]["id"] == 2

    @pytest.mark.parametrize(
        "other_jobs", [counting(1), counting(3)[::-1], [{"id": 0, "source": "pass"}] * 3]
    )
    def test_the_results_of_other_jobs_are_left_alone(self, other_jobs):
        write_jobs(counting(2))
        batch(*RESUMABLE)
        kept = Path("out.jsonl").read_bytes()
        write_jobs(other_jobs)
        done = batch(*RESUMABLE)
        assert (done.returncode, Path("out.jsonl").read_bytes()) == (125, kept)
        assert b"is not the result of" in done.stderr

    @pytest.mark.parametrize(
        "content",
        [
            "notes",
            "notes\n",
            '{"id":0,"source":""}',
            '{"id":0,"source":"",}',
            '{"id":0,"digest":"a"}',
            "\0\0\0film",
        ],
    )
    def test_a_file_of_another_kind_is_left_alone(self, content):
        write_jobs(counting(1))
        Path("out.jsonl").write_text(content)
        assert (batch(*RESUMABLE).returncode, Path("out.jsonl").read_text()) == (125, content)

    @pytest.mark.parametrize(
        "other",
        [(), ("--timeout", "9s"), ("--timeout", "5s", "--env", "A=1"), ("--timeout", "5s", "--tool", "t")],
    )
    def test_the_results_of_another_policy_are_left_alone(self, other):
        Path("t").write_text('name = "t"')
        write_jobs(counting(1))
        batch(*RESUMABLE, "--timeout", "5s")
        kept = Path("out.jsonl").read_bytes()
        write_jobs(counting(2))
        done = batch(*RESUMABLE, *other)
        assert (done.returncode, Path("out.jsonl").read_bytes()) == (125, kept)
        assert b"under another policy" in done.stderr
        Path("same.toml").write_text("limits.timeout = 5")
        assert (batch(*RESUMABLE, "--policy", "same.toml").returncode, len(records())) == (0, 2)

    def test_what_the_hosts_fault_lost_is_run_again_in_its_place(self):
        """The audit log has no room for the large results."""
        sizes = [1, 300_000, 2, 300_001, 3]
        jobs = [{"id": "bad"}, *({"source": f"print('x' * {size})"} for size in sizes)]
        write_jobs(jobs)
        Path("out.jsonl").symlink_to("real")
        limited = ["prlimit", "--fsize=250000", "env", "--ignore-signal=XFSZ", COMMAND, "batch", *RESUMABLE]
        assert subprocess.run([*limited, "--audit-log", "log"], check=False).returncode == 1
        before = records()
        assert ["error" in each for each in before] == [True, False, True, False, True, False]
        Path("real").chmod(0o640)

        write_jobs([*jobs, {"source": "print('x' * 4)"}])
        done = batch("-", *RESUMABLE[1:], "--audit-log", "log", input=Path("jobs.jsonl").read_bytes())
        after = records()
        assert done.returncode == 1
        assert [(each["line"], len(each["stdout"]) - 1) for each in after[1:]] == list(
            enumerate([*sizes, 4], 2)
        )
        assert [after[at] for at in (0, 1, 3, 5)] == [before[at] for at in (0, 1, 3, 5)]
        assert (Path("out.jsonl").is_symlink(), Path("real").stat().st_mode & 0o777) == (True, 0o640)
        assert sorted(os.listdir()) == ["jobs.jsonl", "log", "out.jsonl", "real"]

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
    def test_stopping_among_the_jobs_that_are_run_again_loses_no_line(self, number):
        sleeper = Sleeper()
        write_jobs([{"source": "", "cwd": "/data"}, {"argv": sleeper.argv, "cwd": "/data"}, {"id": "bad"}])
        assert batch(*RESUMABLE).returncode == 1
        before = records()
        Path("data").mkdir()
        with running(*RESUMABLE, "--read", "data:/data") as process:
            eventually(lambda: "ok" in records()[0] and sleeper.pids())
            assert b"another batch is writing" in batch(*RESUMABLE).stderr
            process.send_signal(number)
            process.wait(PATIENCE)
        assert (records()[0]["ok"], records()[1:]) == (True, before[1:])

    def test_two_batches_cannot_share_a_file(self):
        sleeper = Sleeper()
        write_jobs([{"argv": sleeper.argv}])
        with running(*RESUMABLE):
            eventually(sleeper.pids)
            assert b"another batch is writing" in batch(*RESUMABLE).stderr

    def test_a_killed_helper_costs_no_result(self):
        write_jobs(counting(300))
        with running(*RESUMABLE, "--parallel", "2") as process:
            eventually(lambda: lines_written() > 10)
            os.kill(children_of(process.pid)[0], signal.SIGKILL)
            assert process.wait(PATIENCE) == 0
        assert [record["stdout"] for record in records()] == [f"{n}\n" for n in range(300)]
