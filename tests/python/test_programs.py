"""Ordinary programs do in a cell what they do outside one."""

import signal

import pytest
from support import alarms, at_level, attempt, command, printed, unconfined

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
    deeper = level_box.run(RECURSES, language="c", env={"DEPTH": "700000"})
    assert deeper.outcome == "out_of_memory" or deeper.signal == signal.SIGSEGV


def test_recursion_without_end_is_a_stack_overflow(box):
    assert box.run(RECURSES, language="c", env={"DEPTH": "-1"}).signal == signal.SIGSEGV
    source = "fn down(n: u64) -> u64 { if n == 0 { 0 } else { std::hint::black_box(down(n + 1)) + 1 } } fn main() { down(1); }"
    assert "has overflowed its stack" in box.run(source, language="rust").stderr


def test_a_program_that_limits_its_address_space_can_still_start_threads(either_box):
    source = """
        import resource, threading, time
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        threads = [threading.Thread(target=time.sleep, args=[0.1]) for _ in range(6)]
        for thread in threads: thread.start()
        print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20)
    """
    assert printed(either_box, source) == "480"


def test_so_can_each_program_that_it_starts(level_box):
    script = "ulimit -v 500000; git init -q; seq 9 > a; git add a; for _ in 1 2 3; do git grep --threads 4 -c 5; done"
    assert printed(level_box, script, language="bash").split() == ["a:1"] * 3


def test_a_warm_call_has_the_large_stack_too(either_box):
    source = "import ctypes, subprocess\nsubprocess.run('cc -O0 -shared -fPIC -o a.so a.c'.split())\nprint(ctypes.CDLL('./a.so').down(100_000))"
    assert printed(either_box, source, files={"a.c": RECURSES}) == "100000"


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
    assert box.exec(["test", "-e", "/etc/maven/settings.xml"]).exit_code == 1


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


C_MAIN = '#include <stdio.h>\nint twice(int);\nint main(void) { printf("%d\\n", twice(21)); }\n'
TWICE = "int twice(int n) { return 2 * n; }\n"
SIBLINGS = {
    "c": ("c", C_MAIN, {"src/twice.c": f"// twice.c\n{TWICE}"}),
    "c with a name like an option": ("c", C_MAIN, {"-o twice.c": TWICE}),
    "c that is included": ("c", f'#include "lib/twice.c"\n{C_MAIN}', {"lib/twice.c": TWICE}),
    "c that is data": ("c", f'char* name = "cut.c";\n{C_MAIN}{TWICE}', {"cut.c": "int cut("}),
    "c with another main": ("c", C_MAIN, {"twice.c": TWICE, "test.c": "int\nmain (void) { return 1; }"}),
    "c named in a comment": ("c", f'// See "a.c".\n/* And "a.c". */\n{C_MAIN}', {"a.c": TWICE}),
    "c with a self-test": ("c", C_MAIN, {"a.c": f"{TWICE}#ifdef TEST\nint main(void) {{}}\n#endif\n"}),
    "cpp": ("cpp", C_MAIN, {"twice.cc": TWICE}),
    "java": (
        "java",
        "package app;\npublic class Main { public static void main(String[] a) { System.out.println(Util.f()); } }",
        {"Util.java": "package app;\nclass Util { static int f() { return 42; } }"},
    ),
    "go": (
        "go",
        "package main\nfunc main() { print(answer) }",
        {
            "util.go": 'package main\nvar answer = "42\\n"',
            "util_test.go": "package main\nvar answer = 0",
            "other.go": "package main\nfunc main() {}",
        },
    ),
}


@pytest.mark.parametrize("case", SIBLINGS)
def test_sibling_sources_are_compiled_too(box, case):
    language, source, files = SIBLINGS[case]
    result = box.run(source, language=language, files=files, compile_timeout=300).check()
    assert result.stdout + result.stderr == "42\n"


def test_so_they_are_in_a_session(session):
    assert printed(session, C_MAIN, language="c", files={"twice.c": TWICE}) == "42"


def test_java_has_its_heap_and_its_classpath(box):
    library = {"lib/Util.java": "package lib; public class Util { public static int size = 80_000_000; }"}
    built = box.run("javac lib/*.java && jar cf u.jar lib/*.class", language="bash", files=library).check()
    source = "class Main { public static void main(String[] a) { System.out.println(new int[lib.Util.size].length); } }"
    files = {"jars/u.jar": built.files["u.jar"]}
    assert printed(box, source, language="java", files=files, env={"CLASSPATH": "jars/*"}) == "80000000"


def test_java_recurses_deeply_and_still_overflows_its_stack(box):
    source = """class Main {
        static int down(int n) { return n == 0 ? 0 : down(n - 1) + 1; }
        public static void main(String[] a) {
            System.out.println(down(200_000));
            try { down(-1); } catch (StackOverflowError error) { System.out.println("caught"); } } }"""
    assert printed(box, source, language="java") == "200000\ncaught"


def test_several_java_threads_can_overflow_their_stacks(box):
    source = """class Main {
        static long down(long n) { return down(n + 1) + 1; }
        public static void main(String[] a) {
            for (int i = 0; i < 8; i++)
                new Thread(() -> { try { down(0); } catch (StackOverflowError error) { System.out.print("x"); } }).start(); } }"""
    assert printed(box, source, language="java") == "x" * 8


def test_java_trusts_the_proxy_and_says_nothing_of_it(world):
    source = """class Main { public static void main(String[] a) throws Exception {
        System.out.write(new java.net.URL("https://api.test/hello").openStream().readAllBytes()); System.out.flush(); } }"""
    with world.sandbox("api.test") as box:
        result = box.run(source, language="java")
        assert (result.stdout.strip(), result.stderr, alarms(result)) == ("hello", "", [])
        assert (
            "trustedCertEntry" in box.exec(["keytool", "-list", "-cacerts", "-storepass", "changeit"]).stdout
        )


def test_a_server_gets_a_port_that_the_proxy_also_serves(world):
    source = """
        import http.server, threading, urllib.request
        def status(url):
            try: return urllib.request.urlopen(url).status
            except urllib.error.HTTPError as error: return error.code
        refused = status("http://api.test/hello")
        server = http.server.HTTPServer(("", 80), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(refused, status("http://localhost/"), status("http://api.test/hello"))
        import asyncio, socket
        own = socket.create_server(("", 443))
        asyncio.run(asyncio.open_connection("api.test", 443))  # Its socket does not block.
        print(status("https://api.test/hello"))
        socket.create_connection(("localhost", 443)).sendall(b"own")
        print(own.accept()[0].recv(3).decode())
        try: socket.create_server(("", 443))
        except OSError as error: print(error.errno)
    """
    with world.sandbox("api.test") as box:
        assert printed(box, source).split() == ["403", "200", "403", "200", "own", "98"]


@pytest.mark.parametrize("level", ["gvisor", pytest.param("microvm", marks=pytest.mark.slowest)])
def test_a_level_with_a_kernel_of_its_own_has_the_same_input_stack_and_ports(level):
    source = f"""{READS_ITS_INPUT}
import resource, socket
socket.create_server(("", 80))
print(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20, socket.getaddrinfo("localhost", 1, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0])
"""
    with (
        agentbox.Sandbox(at_level(level, limits={"timeout": 300}), spare_cells=0) as box,
        box.session() as session,
    ):
        for caller in box, session:
            assert caller.run(source, input="40 2\né\n").check().stdout == f"{AS_FROM_A_FILE}480 127.0.0.1\n"
