"""Many jobs through map: grading, compiling once, and fairness under load."""

import asyncio

import pytest

import agentbox
from agentbox import Job

SUM = """
#include <stdio.h>
int main() { int a, b; scanf("%d %d", &a, &b); printf("%d\\n", a + b); return fopen("mark", "wx") == 0; }
"""


@pytest.fixture(scope="module")
def stamping_box():
    """Its compiler writes a program that prints a number that no other run of the compiler would."""
    compiler = '. ./{source}; echo "echo $(date +%s%N)" > {build}/main'
    language = {"file": "main.stamp", "compile": ["bash", "-c", compiler], "run": ["bash", "{build}/main"]}
    with agentbox.Sandbox(agentbox.Policy(languages={"stamp": language})) as box:
        yield box


def stamps(box, jobs):
    return [result.check().stdout for result in box.map(jobs, parallel=3)]


class TestExpected:
    @pytest.mark.parametrize(
        ("printed", "expected", "passes_by"),
        [
            ("1 2\n", "1 2\n", "exact lines tokens"),
            ("", "", "exact lines tokens"),
            ("1 2 \r\n3\n\n", "1 2\n3", "lines tokens"),
            ("\n", "", "lines tokens"),
            (" 1  2\n", "1 2\n", "tokens"),
            ("1\n\n2\n", "1\n2\n", "tokens"),
            ("\n1\n", "1\n", "tokens"),
            ("12\n", "1 2\n", ""),
            ("1\n", "1\n2\n", ""),
            ("1\n2\n", "1\n", ""),
            ("", "0", ""),
            (b"\xff", b"\xfe", ""),
        ],
    )
    def test_each_way_to_compare(self, box, printed, expected, passes_by):
        ways = ["exact", "lines", "tokens"]
        results = box.map(Job(argv=["cat"], input=printed, expected=expected, compare=way) for way in ways)
        assert [result.passed for result in results] == [way in passes_by for way in ways]

    def test_the_right_output_is_not_enough(self, box):
        assert box.run("print(1)", expected="1").passed is True
        assert box.run("print(1)").passed is None
        failed = box.run("print(1); exit(3)", expected="1")
        assert (failed.stdout, failed.exit_code, failed.passed) == ("1\n", 3, False)
        endless = box.run("print(1)\nwhile True: pass", expected="1", timeout=0.3)
        assert (endless.outcome, endless.passed) == ("timeout", False)
        unbuilt = box.run("not C", language="c", expected="")
        assert (unbuilt.outcome, unbuilt.passed) == ("compile_error", False)

    def test_output_that_was_cut_does_not_pass(self):
        with agentbox.Sandbox(agentbox.Policy(limits={"output": "1KiB"})) as box:
            assert box.run("print(1, ' ' * 2000, 'wrong')", expected="1").check().passed is False
            assert box.run("import sys; print(1); sys.stderr.write('x' * 2000)", expected="1").passed is True
            assert box.run(
                "import os; os.write(1, b'x' * 1024); os.write(2, b'x' * 2000)", expected="x" * 1024
            ).passed
            with pytest.raises(agentbox.PolicyError, match=r"expected: .*raise limits\.output"):
                box.run("", expected="x" * 2000)

    def test_it_never_enters_the_cell(self, box):
        search = """
import os, re
found = any(re.search(rb"secret-[0-9]{4}", open(f, "rb").read()) for f in os.listdir() if f != "main.py")
memory = open("/proc/self/mem", "rb", buffering=0)
for line in open("/proc/self/maps").read().splitlines():
    if " rw" in line:
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        memory.seek(start)
        found |= bool(re.search(rb"secret-[0-9]{4}", memory.read(end - start)))
print(found)
"""
        assert box.run(search, env={"A": "secret-4711"}).check().stdout == "True\n"
        assert box.run(search, expected="secret-4711").check().stdout == "False\n"

    def test_a_misspelled_way_is_named(self, box):
        with pytest.raises(agentbox.PolicyError, match='did you mean "tokens"'):
            box.run("", expected="", compare="token")


class TestCompilingOnce:
    def test_each_input_gets_a_cell_of_its_own(self, box):
        jobs = (Job(SUM, language="c", input=f"{n} {n}", expected=str(2 * n + (n == 7))) for n in range(30))
        assert [result.passed for result in box.map(jobs)] == [n != 7 for n in range(30)]

    def test_jobs_that_differ_in_input_share_the_compiler(self, stamping_box):
        jobs = [Job(f"# {n % 2}", language="stamp", input=str(n), expected=str(n)) for n in range(40)]
        printed = stamps(stamping_box, jobs)
        assert len(set(printed[0::2])) == len(set(printed[1::2])) == 1
        assert printed[0] != printed[1]
        assert stamps(stamping_box, jobs[:1]) != printed[:1]  # Nothing is kept from one map to the next.

    def test_jobs_that_the_compiler_could_tell_apart_do_not(self, stamping_box, tmp_path):
        ways = [
            {},
            {"files": {"a": "1"}},
            {"files": {"a": "2"}},
            {"env": {"A": "1"}},
            {"read": [tmp_path]},
            {"timeout": 9},
        ]
        assert len(set(stamps(stamping_box, [Job("", language="stamp", **way) for way in ways]))) == len(ways)

    def test_every_job_hears_of_a_compile_error(self, stamping_box):
        results = list(stamping_box.map(["date +%s%N; exit 1"] * 5, language="stamp"))
        assert {result.outcome for result in results} == {"compile_error"}
        assert len({result.stderr for result in results}) == 1

    def test_the_compiler_can_have_its_own_time(self, stamping_box):
        assert stamping_box.run("sleep 1", language="stamp", timeout=0.5).outcome == "timeout"
        assert stamping_box.run("sleep 1", language="stamp", timeout=0.5, compile_timeout=30).ok


class TestUnderLoad:
    def test_waiting_for_a_cell_is_not_timed(self, box):
        async def wait_past_the_timeout(full):
            with full.session():  # It has the only cell.
                waiting = asyncio.ensure_future(full.aexec(["true"], timeout=2))
                assert (await box.aexec(["sleep", "500"], timeout=2.5)).outcome == "timeout"
                assert not waiting.done()
            return await waiting

        with agentbox.Sandbox(max_cells=1, spare_cells=1) as full:
            result = asyncio.run(wait_past_the_timeout(full))
        assert result.check().usage.wall_seconds < 2  # Less than it waited.

    def test_waiting_in_a_map_is_not_timed(self, box):
        jobs = [Job(argv=["sleep", "500"], timeout=2.5), Job(argv=["true"], timeout=2)]
        assert [result.outcome for result in box.map(jobs, parallel=1)] == ["timeout", "exited"]

    @pytest.mark.parametrize(("bytes_each", "least", "most"), [(0, 100, 130), (8 << 20, 9, 26)])
    def test_a_slow_job_lets_a_bounded_number_pass_it(self, box, bytes_each, least, most):
        taken = 0

        def end_once_passed(_):
            if taken >= least:
                raise InterruptedError

        def jobs():
            nonlocal taken
            # The first sleep gives too many the chance to pass. A slow machine then gets the time that it needs.
            job = Job("sleep 4; while echo; do sleep 0.05; done", language="bash", on_stdout=end_once_passed)
            while True:
                taken += 1
                yield job
                job = Job(argv=["sh", "-c", f"head -c {bytes_each} /dev/zero > out"])

        with pytest.raises(InterruptedError):
            next(box.map(jobs(), parallel=2))
        assert least <= taken <= most
