"""Ordinary programs do in a cell what they do outside one."""

import pytest
from support import attempt, command, printed, unconfined

import agentbox


@pytest.fixture(scope="module", params=["container", "process"])
def level_box(request):
    with agentbox.Sandbox(agentbox.Policy(isolation=request.param)) as box:
        yield box


READS_ITS_INPUT = """
import mmap, os, sys
print(os.fstat(0).st_size, mmap.mmap(0, 0, access=mmap.ACCESS_READ)[:2], sys.stdin.readline().strip())
sys.stdin.seek(0)
print(sys.stdin.read().split(), open("/dev/stdin").read().split())
"""
AS_FROM_A_FILE = "8 b'40' 40 2\n['40', '2', 'é'] ['40', '2', 'é']\n"


class TestGivenInput:
    def test_it_is_a_file(self, either_box):
        result = either_box.run(READS_ITS_INPUT, input="40 2\né\n")
        assert (result.stdout, result.stderr, result.violations) == (AS_FROM_A_FILE, "", [])

    def test_so_it_is_in_each_step_of_a_session(self, session):
        for _ in range(2):
            assert session.run(READS_ITS_INPUT, input="40 2\né\n").stdout == AS_FROM_A_FILE
            assert (
                session.exec(["python3", "-c", READS_ITS_INPUT], input="40 2\né\n").stdout == AS_FROM_A_FILE
            )

    def test_a_warm_call_has_the_same_stream_as_a_cold_one(self, box, cold_box):
        source = "import sys\nfor s in sys.stdin, sys.stdin.buffer, sys.stdin.buffer.raw: print(s, s.seekable())\nprint(repr(input()))"
        assert printed(box, source, input="a\r\n") == printed(cold_box, source, input="a\r\n")

    def test_it_cannot_be_changed(self, level_box):
        for change in ("os.write(0, b'x')", "os.ftruncate(0, 1 << 20)", "os.pwrite(0, b'x', 1 << 20)"):
            assert printed(level_box, attempt(change), input="abc") == "EPERM"

    def test_a_compiled_program_gets_it_and_its_compiler_does_not(self, level_box):
        source = (
            '#include <stdio.h>\nint main(void) { fseek(stdin, 0, SEEK_END); printf("%ld", ftell(stdin)); }'
        )
        assert level_box.run(source, language="c", input=bytes(9_000_000)).stdout == "9000000"


@pytest.mark.parametrize("stream", ["log", "error"])
def test_nodes_output_is_whole_at_process_exit(level_box, stream):
    result = level_box.exec(["node", "-e", f"console.{stream}('x'.repeat(900000)); process.exit(0)"])
    assert len(result.stdout + result.stderr) == 900_001


def test_a_programs_own_pipe_can_still_be_made_non_blocking(box):
    source = """
        import os, sys
        out = os.dup(1); os.dup2(os.pipe()[1], 1)
        os.set_blocking(1, False)
        os.write(out, b"%d" % os.get_blocking(1))
    """
    assert printed(box, source) == "0"


RECURSES = """
#include <stdio.h>
#include <stdlib.h>
int down(int depth) { volatile char frame[1024] = {1}; return depth ? down(depth - 1) + frame[0] : 0; }
int main(void) { printf("%d", down(atoi(getenv("DEPTH")))); }
"""


def test_the_stack_grows_within_memory(level_box):
    assert level_box.run(RECURSES, language="c", env={"DEPTH": "300000"}).stdout == "300000"
    assert not level_box.run(RECURSES, language="c", env={"DEPTH": "700000"}).ok


def test_a_warm_call_has_that_stack_too_and_still_starts_threads(either_box):
    source = """
        import resource, threading, time
        threads = [threading.Thread(target=time.sleep, args=[0.1]) for _ in range(50)]
        for thread in threads: thread.start()
        print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)
    """
    assert printed(either_box, source) == "512"


def test_address_sanitizer_passes_a_right_program_and_catches_a_wrong_one(box):
    source = "#include <stdlib.h>\nint main(int count, char** _) { volatile char* p = malloc(2); p[count] = 0; free((void*)p); }"
    script = "cc -fsanitize=address a.c && ./a.out && echo right && ASAN_OPTIONS=exitcode=7 ./a.out wrong"
    result = box.run(script, language="bash", files={"a.c": source})
    assert (result.stdout, result.exit_code, result.violations) == ("right\n", 7, [])
    assert "heap-buffer-overflow" in result.stderr


@pytest.mark.parametrize(("extension", "kinds"), [("mjs", "undefined undefined"), ("cjs", "function object")])
def test_node_goes_by_a_files_extension(tmp_path, extension, kinds):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/package.json").write_text(
        '{"type": "%s"}' % ("module" if extension == "cjs" else "commonjs")
    )
    (file := tmp_path / f"a.{extension}").write_text("console.log(typeof require, typeof this)")
    assert command("run", "--overlay", tmp_path / "project", file).stdout == f"{kinds}\n"


def test_maven_starts_without_the_hosts_passwords(box):
    assert "Apache Maven" in box.exec(["mvn", "-v"]).check().stdout
    assert not box.exec(["test", "-e", "/etc/maven/settings.xml"]).ok


@pytest.mark.parametrize("port", [1, 80, 443])
def test_a_low_port_can_be_bound(box, port):
    source = f"import socket\nserver = socket.create_server(('', {port}))\nsocket.create_connection(('localhost', {port}))"
    assert box.run(source).check().violations == []


def test_a_look_up_with_addrconfig_finds_ipv4(box):
    source = (
        "import socket as s; print(s.getaddrinfo('localhost', 1, s.AF_INET, flags=s.AI_ADDRCONFIG)[0][4][0])"
    )
    assert printed(box, source) == "127.0.0.1"


def test_a_program_may_name_itself_by_its_pid(level_box):
    source = """
        import os, resource
        resource.prlimit(os.getpid(), resource.RLIMIT_NOFILE, (64, 64))
        os.sched_setaffinity(os.getpid(), [min(os.sched_getaffinity(0))])
        os.setpriority(os.PRIO_PROCESS, os.getpid(), 19)
        print(resource.getrlimit(resource.RLIMIT_NOFILE), len(os.sched_getaffinity(0)), os.nice(0))
    """
    assert printed(level_box, source) == unconfined(source) == "(64, 64) 1 19"


@pytest.mark.parametrize("request_", ["F_SETLEASE, fcntl.F_RDLCK", "F_NOTIFY, fcntl.DN_CREATE"])
def test_a_refused_option_fails_as_on_a_kernel_without_it(box, request_):
    assert (
        printed(box, attempt(f"fcntl.fcntl(os.open('.', 0), fcntl.{request_})", "import fcntl")) == "EINVAL"
    )


@pytest.mark.parametrize(
    "argv", [["bash", "-c", "true"], ["id"], ["npm", "run", "x"]], ids=lambda argv: argv[0]
)
def test_honest_work_reports_nothing(box, argv):
    assert box.exec(argv, files={"package.json": '{"scripts": {"x": "true"}}'}).check().violations == []
