"""isolation = "remote", against a real server."""

import asyncio
import errno
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cases import CASES, check_case
from hosts import run_on, under_filter
from servers import TAP, program_of
from serving import TOKEN, serving
from support import COMMAND, PATIENCE, REPOSITORY, TEST_ADDRESS, Sleeper, alarms, command, eventually

import agentbox
from agentbox import HostError, PolicyError

BLOB = bytes(range(256)) * 20_000


@pytest.fixture
def far(server):
    with server.sandbox() as box:
        yield box


@pytest.mark.parametrize(
    "case", [each for each in CASES if each.values[0].get("language") not in ("go", "java", "rust", "cpp")]
)
def test_a_shared_case(case, out_of_reach, server):
    check_case(case, out_of_reach, server.policy(**case.get("policy", {})))


@pytest.mark.root
@pytest.mark.usefixtures("store", "server")
def test_a_client_is_root_only_if_it_asks_and_the_server_grants_it():
    with serving("--preset", "task", "--image", "base") as granting:
        with granting.sandbox() as box:
            assert box.exec(["id", "-u"]).stdout == "1000\n"
        with granting.sandbox(preset="task") as box, box.session(user="ann") as session:
            result = box.exec(["sh", "-ec", "id -un; touch /new"]).check()
            assert (result.stdout, result.enforced.root) == ("root\n", True)
            assert session.exec(["id", "-un"]).stdout == "ann\n"


def test_a_request_that_cannot_be_sent_fails_at_once(server):
    size = 1 << 16  # Only the request is this long.
    no_buffers = under_filter([("sendto", "ENOBUFS", size)], argument=2)
    remote = ["--isolation", "remote", "--set", f"remote.url={server.url}"]
    call = [COMMAND, "exec", *remote, "--", "true", "x" * size]
    assert run_on([], *call).returncode == 0
    failed = run_on(no_buffers, *call)
    assert failed.returncode == 125 and "cannot send to the server" in failed.stderr


def test_a_call_and_its_record(server, tmp_path):
    source = "cat in - >out; rm gone; echo $A$B; touch /usr/marker 2>/dev/null; echo é >&2; exit 7"
    seen, streamed = [], []
    with server.sandbox(
        {"audit_log": tmp_path / "log", "on_violation": seen.append}, environment={"A": "a"}
    ) as box:
        result = box.run(
            source,
            language="bash",
            files={"in": BLOB, "gone": ""},
            input=BLOB,
            env={"B": "b"},
            on_stdout=streamed.append,
        )
        assert [each.passed for each in box.map(agentbox.Job("print(1)", expected=n) for n in "12")] == [
            True,
            False,
        ]
    assert (result.exit_code, result.stdout, result.stderr, streamed) == (7, "ab\n", "é\n", ["ab\n"])
    assert (result.files, result.files_deleted) == ({"out": 2 * BLOB}, ["gone"])
    assert alarms(result) == [("write", "/usr/marker", "high")]
    assert [each.target for each in seen if each.severity == "high"] == ["/usr/marker"]
    assert (result.enforced.isolation, result.enforced.remote_isolation) == ("remote", "container")
    records = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert vars(result.enforced) in [record.get("enforced") for record in records]
    assert TOKEN not in (tmp_path / "log").read_text()


def test_a_session(far):
    with far.session(tools={"rate": lambda currency: {"EUR": 1.5}[currency]}, env={"A": "a"}) as session:
        session.run("x = 28").check()
        assert session.run("while True: pass", timeout="0.5s").outcome == "timeout"
        assert session.run("x * rate('EUR')").value == "42.0"
        assert session.run("rate('XXX')").error.name == "ToolError"
        assert session.run("class H: _repr_html_ = lambda _: '<b>'\nH()").displays[0].html == "<b>"
        session.write_file("a/b.bin", BLOB)
        assert session.read_file("a/b.bin") == BLOB
        assert [(each.name, each.size, each.type) for each in session.list_files("a")] == [
            ("b.bin", len(BLOB), "file")
        ]
        with pytest.raises(FileNotFoundError):
            session.read_file("missing")
        assert session.exec(["sh", "-c", "echo $A; stty size"], terminal=(5, 9)).stdout.split() == [
            "a",
            "5",
            "9",
        ]
        with session.branch() as branch:
            session.remove("a", recursive=True)
            assert (branch.read_file("a/b.bin"), session.list_files()) == (BLOB, [])
            branch.save("saved.tar")
        session.restore("saved.tar")
        assert session.read_file("a/b.bin") == BLOB

        cat = session.spawn(["cat"])
        cat.write(b"line\n")
        assert cat.readline() == b"line\n"
        unread = session.spawn(["head", "-c", "200000000", "/dev/zero"])  # It must hold up no other step.
        cat.signal(signal.SIGTERM)
        assert cat.wait().exit_status == 143
        assert unread.kill().outcome == "cancelled"
    with pytest.raises(PolicyError, match="closed"):
        session.run("")


def test_a_sessions_shell_checkpoints_and_branches(far):
    with far.session() as session:
        session.shell("kept=1; echo 1 > f").check()
        session.run("x = 1; numbers = (n for n in (1, 2))").check()
        mark = session.checkpoint()
        for _ in range(101):  # The server must learn that each has been dropped.
            session.checkpoint()
        session.shell("kept=2; rm f").check()
        session.run("x = next(numbers) + 5").check()
        session.rollback(mark)
        with session.branch() as branch:
            assert (branch.shell("echo $kept; cat f").stdout, branch.run("x").value) == ("1\n1\n", "1")
            assert branch.variables_lost == ["numbers"]
        assert session.run("next(numbers)").value == "1"


@pytest.mark.parametrize("where", ["box", "far"])
def test_reading_a_file_can_be_bounded(where, request):
    with request.getfixturevalue(where).session() as session:
        session.write_file("a", b"12345")
        assert session.read_file("a", max_bytes=5) == b"12345"
        with pytest.raises(agentbox.FileError) as raised:
            session.read_file("a", max_bytes=4)
    assert raised.value.errno == errno.EFBIG


def test_many_calls_and_steps_at_once_each_get_their_own_result(far):
    assert [each.stdout for each in far.map((f"print({n})" for n in range(100)), parallel=16)] == [
        f"{n}\n" for n in range(100)
    ]
    with far.session() as session, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: session.exec(["echo", n]).stdout.strip(), "abcdefghijkl")) == list(
            "abcdefghijkl"
        )


async def test_cancelling_or_closing_ends_the_cell(server):
    sleeper = Sleeper()
    with server.sandbox() as box:
        running = asyncio.create_task(box.aexec(sleeper.argv))
        await asyncio.to_thread(eventually, sleeper.pids)
        running.cancel()
        await asyncio.to_thread(eventually, lambda: not sleeper.pids())
        _held = box.session().spawn(sleeper.argv)
        eventually(sleeper.pids)
    eventually(lambda: not sleeper.pids() and server.active("sessions") == 0)


def test_a_client_that_is_killed_leaves_no_cell(server):
    sleeper = Sleeper()
    flags = ["--isolation", "remote", "--set", f"remote.url={server.url}"]
    with subprocess.Popen([COMMAND, "exec", *flags, "--", *sleeper.argv], stdin=subprocess.DEVNULL) as client:
        eventually(sleeper.pids)
        client.kill()
    eventually(lambda: not sleeper.pids())


def test_the_stricter_of_the_two_policies_holds(world, tmp_path):
    (tmp_path / "shown").write_text("by the server")
    flags = ["--timeout", "2s", "--memory", "100MiB", "--read", f"{tmp_path}/shown:/shown"]
    flags += ["--allow", f"api.test:{TAP}", "--set", f"network.upstream_ca={world.ca}"]
    asking = program_of(f'ask("https://api.test:{TAP}/"); ask("https://other.test:{TAP}/")')
    wide = {
        "limits": {"timeout": None, "memory": None},
        "network": {"allow": [f"api.test:{TAP}", f"other.test:{TAP}"]},
    }
    with serving(*flags) as server:
        with pytest.warns(agentbox.HostWarning, match="the server withholds"):
            box = server.sandbox(**wide)
        with box:
            assert box.run("while True: pass", timeout="1h").outcome == "timeout"
            assert box.run("b'x' * (300 << 20)").outcome == "out_of_memory"
            assert box.exec(["cat", "/shown"]).stdout == "by the server"
            result = box.run(asking)
            assert result.stdout.split() == ["200", "403"]
            assert [(each.host, each.allowed) for each in result.requests] == [
                ("api.test", True),
                ("other.test", False),
            ]
            with box.session() as session:
                session.tighten([])
                assert session.run(asking).stdout.split() == ["403", "403"]
        with server.sandbox(limits={"output": 4}) as box:
            assert box.run("print(123456)").stdout == "1234"
            assert not box.run(asking).enforced.proxied
        told = command(
            "doctor", "--isolation", "remote", "--set", f"remote.url={server.url}", "--allow", "other.test"
        )
        assert "other.test" in told.stdout


def test_a_session_can_be_the_one_task():
    with serving("--once") as server, server.sandbox() as box:
        with box.session() as session:
            assert [session.run(source).value for source in ("x = 42", "x")] == [None, "42"]
            with pytest.raises(HostError, match="one task"):
                box.run("")
            assert server.ask("GET", "/health").status_code == 503
        assert server.process.wait(PATIENCE) == 0


def test_a_busy_server_and_a_lost_one_say_whether_code_ran():
    sleeper = Sleeper()
    with (
        serving("--parallel", "1", "--queue", "0", "--sessions", "0", "--max-body", "100KiB") as server,
        server.sandbox() as box,
        ThreadPoolExecutor() as pool,
    ):
        with pytest.raises(PolicyError, match="--max-body"):
            box.run("", files={"a": BLOB})
        running = pool.submit(box.exec, sleeper.argv)
        eventually(sleeper.pids)
        for start in (lambda: box.run(""), box.session):
            with pytest.raises(HostError, match="nothing ran, so try again"):
                start()
        server.process.kill()
        with pytest.raises(HostError, match="may have run"):
            running.result()
        eventually(lambda: not sleeper.pids())
        with serving(listen=server.url.removeprefix("http://")):
            assert box.run("print(42)").stdout == "42\n"


def test_tls_and_the_token_are_checked(world, monkeypatch):
    tls = ["--tls-cert", world.folder / "server.pem", "--tls-key", world.folder / "server.key"]
    with serving(*tls, listen=f"{TEST_ADDRESS}:0") as server:
        with server.sandbox(remote={"ca": world.ca}) as box:
            assert box.exec(["cat"], input=BLOB[:999_999]).stdout_bytes == BLOB[:999_999]
        with pytest.raises(HostError, match="certificate"):
            server.sandbox()
        with pytest.raises(PolicyError, match="insecure"):
            server.sandbox(remote={"url": server.url.replace("https", "http")})
        monkeypatch.setenv("OTHER", "wrong")
        with pytest.raises(HostError, match="refused the token"):
            server.sandbox(remote={"ca": world.ca, "token_env": "OTHER"})
        with pytest.raises(PolicyError, match=r"^remote\.token_env"):
            server.sandbox(remote={"ca": world.ca, "token_env": "UNSET"})


def test_what_needs_this_host_is_refused_by_name(server, far, tmp_path):
    with far.session() as session:
        for name, start in [
            ("read", lambda: far.run("", read=[tmp_path])),
            ("overlay", lambda: far.session(overlay=tmp_path)),
            ("forward", lambda: session.forward(8000)),
            ("preload", lambda: server.sandbox({"preload": ["json"]})),
            ("filesystem.read", lambda: server.sandbox(filesystem={"read": tmp_path})),
            ("secrets", lambda: server.sandbox(secrets={"A": {"from_env": "PATH", "file": True}})),
            ("remote.url", lambda: agentbox.Sandbox(agentbox.Policy(isolation="remote"))),
        ]:
            with pytest.raises(PolicyError, match=f"^{name}: "):
                start()


def test_the_scan_blocks_before_anything_is_sent(server):
    before = server.metric("agentbox_call_seconds_count")
    with server.sandbox(scan={"mode": "block"}) as box:
        assert box.run("import socket; socket.socket()").outcome == "blocked"
    assert server.metric("agentbox_call_seconds_count") == before


def test_a_client_gets_the_findings_of_the_servers_scan():
    source = "import socket; socket.socket()"
    with serving("--set", "scan.mode=block") as server, server.sandbox() as box:
        result = box.run(source)
    assert (result.outcome, result.scan.method) == ("blocked", "parser")
    assert result.scan == agentbox.scan(source) != []


def test_from_cpp(server):
    program = REPOSITORY / "build/tests/cpp/remote_client"
    assert subprocess.check_output([program, server.url], text=True) == "container 42\n42 hello\n"
