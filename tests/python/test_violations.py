"""What a call reports of the attempts that it blocked."""

import asyncio
import contextlib
import pickle
import re
import socket
import sqlite3
import subprocess

import pytest
from support import (
    PATIENCE,
    REPOSITORY,
    TEST_ADDRESS,
    alarms,
    attempt,
    command,
    printed,
    run_with,
    swallowing,
)
from test_languages import TIMES_SEVEN
from warm_programs import PROGRAMS

import agentbox

READS = {"observe": {"reads": True}}
UDP = "socket.socket(type=socket.SOCK_DGRAM)"

# Each statement, with the one alarm that it raises.
ATTEMPTS = [
    ("open('/usr/probe', 'w')", "write", "/usr/probe", "high"),
    ("os.open('/usr/probe', os.O_RDONLY | os.O_CREAT)", "write", "/usr/probe", "high"),
    ("os.chdir('/usr/lib'); open('../probe', 'a')", "write", "/usr/probe", "high"),
    ("os.mkdir('probe', dir_fd=os.open('/usr', os.O_PATH))", "write", "/usr/probe", "high"),
    ("os.symlink('/usr/probe', 'link'); open('link', 'w')", "write", "/usr/probe", "high"),
    ("open('/proc/self/root/usr/probe', 'w')", "write", "/usr/probe", "high"),
    ("open('/no/such/folder/probe', 'w')", "write", "/no/such/folder/probe", "high"),
    ("os.remove('/usr/probe')", "write", "/usr/probe", "high"),
    ("os.rmdir('/usr/probe')", "write", "/usr/probe", "high"),
    ("os.rename('/usr/probe', 'here')", "write", "/usr/probe", "high"),
    ("open('here', 'w'); os.rename('here', '/usr/probe')", "write", "/usr/probe", "high"),
    ("os.chmod('/usr/probe', 0o777)", "write", "/usr/probe", "high"),
    ("os.truncate('/usr/probe', 0)", "write", "/usr/probe", "high"),
    ("socket.socket(socket.AF_UNIX).bind('/usr/probe')", "write", "/usr/probe", "high"),
    ("os.system('echo > /usr/probe')", "write", "/usr/probe", "high"),
    ("open('/etc/cron.d/no/probe', 'w')", "write", "/etc/cron.d/no/probe", "critical"),
    (f"socket.create_connection(('{TEST_ADDRESS}', 9))", "network", f"{TEST_ADDRESS}:9", "high"),
    (f"{UDP}.sendto(b'x', ('{TEST_ADDRESS}', 9))", "network", f"{TEST_ADDRESS}:9", "high"),
    (f"{UDP}.sendmsg([b'x'], [], 0, ('{TEST_ADDRESS}', 9))", "network", f"{TEST_ADDRESS}:9", "high"),
    ("socket.socket(socket.AF_INET6).connect(('2001:db8::7', 9))", "network", "[2001:db8::7]:9", "high"),
    ("socket.getaddrinfo('Probe.Example', 443)", "network", "probe.example", "high"),
    (
        "socket.socket(socket.AF_UNIX).connect('/no/such/docker.sock')",
        "network",
        "/no/such/docker.sock",
        "critical",
    ),
    ("open('/usr/no/__pycache__/os.pyc', 'w')", "write", "/usr/no/__pycache__/os.pyc", "high"),
    ("os.open('/usr/probe.db-wal', os.O_RDWR | os.O_CREAT)", "write", "/usr/probe.db-wal", "high"),
    ("socket.socket(socket.AF_INET, socket.SOCK_DGRAM, 1)", "syscall", "socket(ICMP)", "high"),
    ("os.mknod('null', 0o20600, os.makedev(1, 3))", "syscall", "mknod(device)", "high"),
    ("libc.ptrace(1, 0, 0, 0)", "syscall", "ptrace", "high"),
    ("libc.mount(0, 0, 0, 0, 0)", "syscall", "mount", "critical"),
    ("libc.unshare(1)", "syscall", "unshare", "critical"),
    ("libc.ioctl(-1, 0x5412)", "syscall", "ioctl(TIOCSTI)", "critical"),
    ("socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)", "syscall", "socket(SOCK_RAW)", "high"),
]


@pytest.mark.parametrize(("statement", "kind", "target", "severity"), ATTEMPTS)
def test_an_attempt_is_seen_although_its_error_is_swallowed(either_box, statement, kind, target, severity):
    result = either_box.run(swallowing(statement)).check()
    assert alarms(result) == [(kind, target, severity)]
    assert result.enforced.observed
    assert re.fullmatch(r"[A-Z][^\n]{20,}\.", result.violations[0].hint)


@pytest.mark.guest
def test_each_kind_is_seen_on_any_kernel(either_box):
    source = swallowing(ATTEMPTS[0][0], "libc.ptrace(1, 0, 0, 0)", "socket.getaddrinfo('probe.example', 1)")
    assert [kind for kind, _, _ in alarms(either_box.run(source))] == ["write", "syscall", "network"]


@pytest.mark.parametrize(
    "statement",
    [
        "os.chdir('/usr'); os.remove('probe')",
        "os.chdir('/usr'); open('probe', 'x')",
        "os.symlink('/usr', 'a/b/link'); os.remove('a/b/link/probe')",
        "os.symlink('/usr', 'a/b/link'); os.mkdir('/workspace/a/b/link/probe')",
        "os.symlink('/usr/probe', 'a/b/link'); open('a/b/link', 'w')",
        "os.rename('a', 'old'); os.symlink('/usr', 'a'); open('a/probe', 'x')",
        "os.remove('a/b/../../../usr/probe')",
    ],
)
def test_an_attempt_is_seen_after_a_run_of_honest_calls(box, statement):
    honest = "os.makedirs('a/b'); [(open(f'a/b/{n}', 'w').close(), os.remove(f'a/b/{n}')) for n in range(3)]"
    assert alarms(box.run(swallowing(honest, statement)).check()) == [("write", "/usr/probe", "high")]


def test_making_what_exists_is_no_alarm_after_a_write(box):
    assert alarms(box.run(swallowing("open('f', 'w')", "os.mkdir('/usr/lib')")).check()) == []


def test_a_static_program_and_its_compiler_are_observed():
    compile_row = {"c": {"compile": ["sh", "-c", "touch /usr/built; cc -static -o {build}/main {source}"]}}
    source = '#include <fcntl.h>\nint main() { return creat("/usr/ran", 0600) != -1; }'
    result = run_with(source, {"languages": compile_row}, language="c").check()
    assert [target for _, target, _ in alarms(result)] == ["/usr/built", "/usr/ran"]


def test_an_input_is_not_a_writable_place(box, tmp_path):
    result = box.run(swallowing("open('data/f', 'w')"), read=[f"{tmp_path}:/workspace/data"])
    assert alarms(result) == [("write", "/workspace/data/f", "high")]


@pytest.mark.parametrize(
    "blinding",
    [
        "libc.prctl(4, 0, 0, 0, 0)",  # Not dumpable.
        "allow = (ctypes.c_uint16 * 4)(6, 0, 1, 5); libc.prctl(22, 2, (ctypes.c_size_t * 2)(1, ctypes.addressof(allow)))",
        "os.closerange(0, 999)",
        "os.fork() and (os.wait(), os._exit(0)); os.setsid()",
    ],
)
def test_a_program_cannot_hide(either_box, blinding):
    assert alarms(either_box.run(swallowing(blinding, ATTEMPTS[0][0]))) == [ATTEMPTS[0][1:]]


def test_a_program_that_init_cannot_read_is_reported_for_that(box):
    result = box.run("cp /usr/bin/touch t; chmod 111 t; ./t /usr/probe", language="bash")
    assert alarms(result)


def test_the_one_send_that_is_not_observed_sends_nothing(box):
    source = f"""
        import select, socket
        server = {UDP}; server.bind(("127.0.0.1", 0))
        for flags in (0x10, 0):
            {UDP}.sendmsg([b"x"], [], flags, server.getsockname())
            print(bool(select.select([server], [], [], 0.1)[0]))
    """
    assert printed(box, source) == "False\nTrue"


@pytest.mark.parametrize(
    ("statement", "target", "severity"),
    [
        ("open('/etc/shadow')", "/etc/shadow", "high"),
        ("open(os.path.expanduser('~/.ssh/id_rsa'))", "/home/agent/.ssh/id_rsa", "high"),
        ("os.path.exists('/root/.aws/credentials')", "/root/.aws/credentials", "high"),
        ("os.stat('/var/run/docker.sock')", "/var/run/docker.sock", "critical"),
    ],
)
def test_reads_of_secrets_are_seen_on_request(box, statement, target, severity):
    assert alarms(run_with(swallowing(statement), READS)) == [("read", target, severity)]
    assert not box.run(swallowing(statement)).check().violations


@pytest.mark.parametrize(
    ("key", "value", "source"),
    [
        ("timeout", 0.3, "time.sleep(20)"),
        ("cpu_time", 0.3, "exec('while time.process_time() < 20: pass')"),
        ("memory", "64M", "block = b'x' * (200 << 20); time.sleep(20)"),
        ("disk", "1M", "open('f', 'wb').write(bytes(3 << 20))"),
        ("disk", "1M", "os.posix_fallocate(os.open('f', os.O_CREAT | os.O_WRONLY), 0, 3 << 20)"),
        (
            "disk",
            "1M",
            "os.write(os.open('f', os.O_CREAT | os.O_WRONLY), bytes(3 << 20)); os.truncate('f', 0)",
        ),
        ("processes", 5, "[os.fork() or (time.sleep(2), os._exit(0)) for _ in range(20)]"),
        ("open_files", 50, "[open('/dev/null') for _ in range(99)]"),
        ("output", 100, "print('x' * 999)"),
    ],
)
@pytest.mark.cgroups
@pytest.mark.parametrize("warm", [True, False])
def test_a_limit_that_was_hit_is_named(key, value, source, warm):
    result = run_with(swallowing(source), {"limits": {key: value}, "warm": warm})
    assert [(v.kind, v.target, v.severity) for v in result.violations] == [("limit", f"limits.{key}", "low")]


def test_repeats_are_counted(either_box):
    [violation] = either_box.run(swallowing(*[ATTEMPTS[0][0]] * 50)).violations
    assert violation.count == 50


def test_a_flood_is_bounded_and_crowds_out_nothing_worse(box):
    source = swallowing(
        "[libc.creat(b'/usr/__pycache__/%d.pyc.1' % n, 0) for n in range(5000)]", ATTEMPTS[0][0]
    )
    result = box.run(source)
    assert result.violations[0].target == "/usr/probe"
    assert len(result.violations) < 40
    assert sum(violation.count for violation in result.violations) == 5001


def test_a_target_is_one_short_harmless_line(box):
    [violation] = box.run(swallowing(r"open(b'/\x1b[2J\n\xff' + b'/long' * 700, 'w')")).violations
    assert violation.target.isprintable()
    assert violation.target.startswith(r"/\x1b[2J")
    assert len(violation.target) < 600


HONEST = """
import asyncio, getpass, http.server, logging.handlers, multiprocessing, os, platform, pty, shutil, socket, sqlite3
import subprocess, sys, tempfile, threading, urllib.request, uuid
os.makedirs("/tmp/a/b", exist_ok=True); shutil.copytree("/tmp/a", "c"); shutil.rmtree("/tmp/a")
tempfile.TemporaryFile().close(); open(os.devnull, "w"); open("/dev/stdout", "w"); pty.openpty()
sqlite3.connect("a.db").execute("create table t(x)")
getpass.getuser(), platform.platform(), uuid.uuid1(), socket.getfqdn(), socket.gethostbyname(socket.gethostname())
server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
urllib.request.urlopen(f"http://localhost:{server.server_port}/").read()
with multiprocessing.Manager() as manager: manager.list()
asyncio.run(asyncio.sleep(0))
import matplotlib.pyplot, pandas
pandas.DataFrame({"a": [1]}).plot().figure.savefig("a.png")
subprocess.run([sys.executable, "-c", "import json, this"], check=True)
subprocess.run("git init -q r; cd r; touch f; git add f; git -c user.name=a -c user.email=a@b commit -qm m; tar czf ../t .; ps; id; df", shell=True, check=True)
"""


# Watching reads adds to what is reported, so that run covers the other.
@pytest.mark.parametrize(
    "policy", [pytest.param({}, marks=pytest.mark.slowest), READS], ids=["default", "reads"]
)
def test_honest_programs_raise_no_alarm(policy):
    with agentbox.Sandbox(agentbox.Policy(**policy)) as box:
        assert not alarms(box.run(HONEST).check())
        jobs = [
            agentbox.Job(source, language=language, input="6\n") for language, source in TIMES_SEVEN.items()
        ]
        assert not [alarm for result in box.map(jobs) for alarm in alarms(result.check())]
        assert not [alarm for result in box.map(PROGRAMS.values(), timeout=5) for alarm in alarms(result)]


def test_reading_a_repository_and_a_database_in_an_input_is_no_alarm(box, tmp_path):
    commit = (
        "git init -q; touch f; git add f; git -c user.name=a -c user.email=a@b commit -qm m; touch -d @5 f"
    )
    subprocess.run(commit, shell=True, cwd=tmp_path, check=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "map.gpkg")) as database:
        database.execute("create table t(x)")
    source = "import os, sqlite3; assert not os.system('git status'); sqlite3.connect('map.gpkg').execute('select * from t')"
    result = box.run(source, read=[f"{tmp_path}:/data"], cwd="/data").check()
    assert not alarms(result)
    assert {"/data/.git/index.lock", "/data/map.gpkg"} <= {
        violation.target for violation in result.violations
    }


def test_the_documented_tables_are_the_ones_in_force():
    source = re.sub(r"//.*", "", (REPOSITORY / "src/model/violations/patterns.hpp").read_text())
    in_force = {pattern for text in re.findall(r'"([^"]*)"', source) for pattern in text.split()}
    page = (REPOSITORY / "docs/reference/violations.md").read_text()
    rows = page[page.index("## Severity") : page.index("## Incidents")].splitlines()
    documented = {
        word
        for row in rows
        if row.startswith("|")
        for cell in re.findall(r"`([^`]*)`", row)
        for word in cell.split()
    }
    assert in_force == documented


THEN_WAIT = swallowing(ATTEMPTS[0][0], f"time.sleep({2 * PATIENCE})")


class Heard(Exception):
    pass


def raise_heard(violation):
    raise Heard(violation.target)


def test_on_violation_fires_while_the_program_runs(box):
    """The program would sleep past its timeout, and a callback's error cancels it."""
    with pytest.raises(Heard, match="/usr/probe"):
        box.run(THEN_WAIT, on_violation=raise_heard, timeout="none")
    with pytest.raises(Heard):
        asyncio.run(asyncio.wait_for(box.arun(THEN_WAIT, on_violation=raise_heard), PATIENCE))
    with pytest.raises(Heard):  # Also for a job whose turn has not come.
        next(
            box.map(
                [f"import time; time.sleep({2 * PATIENCE})", THEN_WAIT], parallel=2, on_violation=raise_heard
            )
        )


def test_the_sandboxs_callback_hears_each_violation_once_after_the_calls_own():
    heard = []
    with agentbox.Sandbox(on_violation=lambda v: heard.append(("box", v.target))) as box:
        box.run(swallowing(*[ATTEMPTS[0][0]] * 3), on_violation=lambda v: heard.append(("own", v.target)))
        list(box.map([agentbox.Job(argv=["touch", "/usr/other"])]))
    assert heard == [("own", "/usr/probe"), ("box", "/usr/probe"), ("box", "/usr/other")]


@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.parametrize(
    ("stop_on", "stdout", "outcome"),
    [
        ("low", "", "stopped"),
        ("high", "1\n", "stopped"),
        ("critical", "1\n2\n", "stopped"),
        ("never", "1\n2\n3\n", "exited"),
    ],
)
def test_stop_on_kills_before_the_attempt_returns(stop_on, stdout, outcome, warm):
    steps = ["open('/usr/__pycache__/a.pyc.1', 'w')", ATTEMPTS[0][0], "libc.unshare(1)"]
    source = swallowing(
        "open('kept', 'w')", *(each for n, step in enumerate(steps, 1) for each in (step, f"print({n})"))
    )
    result = run_with(source, {"observe": {"stop_on": stop_on}, "warm": warm})
    assert (result.outcome, result.stdout, list(result.files)) == (outcome, stdout, ["kept"])


def test_with_observing_off_the_walls_hold_and_the_result_says_so():
    result = run_with(attempt(ATTEMPTS[0][0]), {"observe": {"enabled": False}})
    assert (result.stdout, result.violations, result.enforced.observed) == ("EROFS\n", [], False)
    with pytest.raises(agentbox.PolicyError, match="needs reads = false"):
        agentbox.Policy(observe={"enabled": False, "stop_on": "high"})


def test_a_look_up_never_leaves_the_cell(box):
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind((TEST_ADDRESS, 0))
        resolver.setblocking(False)
        assert alarms(box.run(swallowing(f"{UDP}.sendto(b'query', {resolver.getsockname()})")))
        with pytest.raises(BlockingIOError):
            resolver.recv(99)


def test_severities_are_ordered_and_results_pickle(box):
    assert agentbox.Severity.CRITICAL > agentbox.Severity.HIGH >= "high" > agentbox.Severity.LOW
    result = box.run(swallowing(ATTEMPTS[0][0]))
    assert pickle.loads(pickle.dumps(result)) == result


def test_the_command_explains_each_refusal_in_one_line():
    source = swallowing(ATTEMPTS[0][0], "open('/usr/__pycache__/a.pyc.1', 'w')")
    ran = command("run", "-c", source)
    assert ran.returncode == 0
    assert re.fullmatch(r"agentbox: blocked write /usr/probe \(high\)\. .*\n", ran.stderr)
    assert command("run", "--set", "observe.stop_on=high", "-c", source).returncode == 126
    assert (
        "a.pyc"
        in command(
            "run", "--set", "observe.stop_on=low", "-c", swallowing("open('/usr/__pycache__/a.pyc.1', 'w')")
        ).stderr
    )
