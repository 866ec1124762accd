"""Commands, files, processes and the life of a session."""

import asyncio
import contextlib
import errno
import hashlib
import os
import pickle
import signal
import socket
import subprocess
import tarfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import COMMAND, PATIENCE, Sleeper, alarms, eventually, printed, swallowing
from test_languages import TIMES_SEVEN

import agentbox
from agentbox import audit


def shell(session, script, **options):
    return session.exec(["sh", "-c", script], **options)


def session_under(**limits):
    return agentbox.Sandbox(agentbox.Policy(limits=limits), spare_cells=0).session()


@pytest.mark.guest
def test_files_last_within_a_session_and_no_longer(either_box):
    with either_box.session(env={"A": "a"}) as first, either_box.session() as second:
        assert shell(first, "mkdir d; cat > d/f; echo $A$B", input="in", env={"B": "b"}).stdout == "ab\n"
        assert first.exec(["cat", "f"], cwd="d").stdout == "in"
        assert "No such file" in second.exec(["cat", "d/f"]).stderr
    with pytest.raises(agentbox.PolicyError, match="this session is closed"):
        first.exec(["true"])
    assert first.closed


def test_each_step_returns_the_files_that_it_changed(session):
    def changed(script):
        result = shell(session, script).check()
        return result.files, result.files_deleted

    session.write_file("given", "g")
    assert changed("echo 1 > a; echo 1 > b") == ({"a": b"1\n", "b": b"1\n"}, [])
    assert changed("echo 2 > a; rm b") == ({"a": b"2\n"}, ["b"])
    assert changed("cat a given") == ({}, [])


def test_commands_run_at_once(session):
    shell(session, "mkfifo p").check()
    with ThreadPoolExecutor() as threads:
        reader = threads.submit(session.exec, ["cat", "p"])
        shell(session, "echo met > p").check()
        assert reader.result().stdout == "met\n"
        assert [r.stdout for r in threads.map(lambda n: session.exec(["echo", str(n)]), range(50))] == [
            f"{n}\n" for n in range(50)
        ]


def test_a_command_is_as_it_would_be_in_a_single_call(box, session):
    for script in (
        "grep -E 'Sig(Ign|Blk)|Cap|Seccomp:|NoNew' /proc/self/status",
        "ls /proc/self/fd",
        "env | sort | grep -Ev '^(PATH|PYTHONUSERBASE|PIP_RETRIES)='",  # These are for the session's pip.
        "kill -SEGV $$",
    ):
        once, step = (each.exec(["sh", "-c", script]) for each in (box, session))
        assert (step.stdout, step.outcome, step.signal) == (once.stdout, once.outcome, once.signal)
    assert session.exec(["no-such-program"]).outcome == "not_started"
    with pytest.raises(agentbox.PolicyError, match="cwd"):
        session.exec(["true"], cwd="nowhere")


@pytest.mark.parametrize("language", ["bash", "c", "java", "javascript"])
def test_other_languages_leave_nothing_behind(session, language):
    assert printed(session, TIMES_SEVEN[language], language=language, input="6\n") == "42"
    assert session.run("@", language="c").outcome == "compile_error"
    assert shell(session, "find . /var/tmp/build -mindepth 1").check().stdout == ""


@pytest.mark.guest
@pytest.mark.parametrize("observes", [True, False])
def test_a_timeout_ends_that_commands_whole_tree_and_no_other(observes):
    kept, doomed = Sleeper(), Sleeper()
    with agentbox.Sandbox(agentbox.Policy(observe={"enabled": observes})) as box, box.session() as session:
        shell(session, f"{' '.join(kept.argv)} &").check()
        seen = []
        script = f"ulimit -x 1; setsid -f env -i {' '.join(doomed.argv)}; echo; sleep 500"
        result = session.exec(
            ["bash", "-c", script],
            timeout=PATIENCE / 10,
            on_stdout=lambda _: seen.extend(eventually(doomed.pids)),
        )
        assert (result.outcome, len(seen), doomed.pids(), len(kept.pids())) == ("timeout", 1, [], 1)
        assert session.exec(["true"]).ok
    eventually(lambda: not kept.pids())


def test_cancelling_a_task_leaves_the_session_alive(box):
    sleeper = Sleeper()

    async def work():
        async with await box.asession() as session:
            task = asyncio.create_task(session.aexec(sleeper.argv))
            await asyncio.to_thread(eventually, sleeper.pids)
            task.cancel()
            await asyncio.to_thread(eventually, lambda: not sleeper.pids())
            await session.awrite_file("f", "kept")
            return await session.aread_file("f"), (await session.arun("6 * 7")).value

    assert asyncio.run(work()) == (b"kept", "42")


def test_a_background_process_can_go_on_writing(session):
    shell(session, "(head -c 5M /dev/zero; touch finished) &").check()
    eventually(lambda: session.exec(["test", "-e", "finished"]).ok)


def test_a_handle_writes_reads_and_signals(session):
    process = session.spawn(
        [
            "sh",
            "-c",
            "trap 'echo bye >&2; exit 3' TERM; read line; echo \"<$line>\"; while :; do sleep 0.01; done",
        ]
    )
    with pytest.raises(TimeoutError):
        process.read(timeout=0.05)
    process.write("hello\n")
    assert process.readline() == b"<hello>\n"
    assert process.poll() is None
    process.signal(signal.SIGTERM)
    assert (process.wait(PATIENCE).exit_code, process.read(stream="stderr"), process.read()) == (
        3,
        b"bye\n",
        b"",
    )
    with pytest.raises(BrokenPipeError):
        process.write("more")


def test_a_handle_that_nobody_reads_holds_up_nothing_else(session):
    sleeper = Sleeper()
    session.spawn(sleeper.argv)  # Dropping the handle does not end it.
    flood = session.spawn(["sh", "-c", "head -c 8M /dev/zero; echo > f"])
    assert all(session.exec(["true"]).ok for _ in range(20))
    assert sum(map(len, iter(flood.read, b""))) == 8 << 20
    assert sleeper.pids()
    assert session.spawn(["sleep", "500"]).kill().outcome == "cancelled"


def test_a_terminal(session):
    assert (
        shell(session, "test -t 0 && test -t 2 && stty size < /dev/tty", terminal=(30, 100)).stdout
        == "30 100\r\n"
    )
    assert session.exec(["sort"], terminal=True, input="a\n").ok  # It closes its streams before it exits.
    process = session.spawn(["sh", "-c", "read line; stty size; exec sleep 500"], terminal=True)
    process.resize(11, 22)
    process.write("typed\n")
    assert [process.readline(timeout=PATIENCE) for _ in range(2)] == [b"typed\r\n", b"11 22\r\n"]
    process.write("\x03")
    assert process.wait(PATIENCE).signal == signal.SIGINT


@pytest.mark.parametrize("path", ["d/e///f", "d/./e/f", "x/../d/e/f", "/workspace//d/e/./f"])
def test_a_file_is_written_to_new_folders_however_its_path_is_spelled(session, path):
    session.write_file(path, "x")
    assert session.read_file("d/e/f") == b"x"


@pytest.mark.parametrize("limit", ["session_idle", "session_lifetime"])
def test_the_summary_of_a_session_that_has_ended_names_its_limit(limit):
    with agentbox.Sandbox(agentbox.Policy(limits={limit: "1s"})) as box, box.session() as session:
        eventually(lambda: session.closed)
        with pytest.raises(agentbox.RunError, match=f"limits.{limit}"):
            session.close().check()


def test_files_can_be_written_listed_read_and_removed(session):
    session.write_file("d/e/a b", b"\xff\0")
    shell(session, "ln -s e d/link").check()
    assert [(each.name, each.type) for each in session.list_files("d")] == [("e", "folder"), ("link", "link")]
    assert [(each.name, each.size, each.mode) for each in session.list_files("/workspace/d/link")] == [
        ("a b", 2, 0o644)
    ]
    assert session.read_file("d/link/a b") == b"\xff\0"
    assert session.read_file("/etc/hostname") == b"agentbox\n"
    session.remove("d", recursive=True)
    assert session.list_files() == []


def test_file_errors_are_the_usual_ones_and_the_hosts_files_stay_closed(session, tmp_path):
    (secret := tmp_path / "secret").write_text("host")
    shell(session, f"mkdir d; touch d/f locked; chmod 0 locked; ln -s {secret} out; mkfifo pipe").check()
    for action, expected in [
        (lambda: session.read_file("missing"), FileNotFoundError),
        (lambda: session.read_file("out"), FileNotFoundError),
        (lambda: session.write_file("out", "cell"), FileNotFoundError),
        (lambda: session.read_file("d"), IsADirectoryError),
        (lambda: session.read_file("locked"), PermissionError),
        (lambda: session.read_file("/proc/1/environ"), PermissionError),
        (lambda: session.list_files("d/f"), NotADirectoryError),
        (lambda: session.remove("missing", recursive=True), FileNotFoundError),
        (lambda: session.remove("d"), errno.ENOTEMPTY),
        (lambda: session.write_file("/usr/probe", ""), errno.EROFS),
        (lambda: session.write_file("pipe", ""), errno.ENXIO),
    ]:
        with pytest.raises(agentbox.FileError) as raised:
            action()
        error = pickle.loads(pickle.dumps(raised.value))
        assert error.errno == expected if isinstance(expected, int) else isinstance(error, expected)
    assert secret.read_text() == "host"


def test_large_files_and_argument_lists():
    data = os.urandom(1 << 20) * 100
    with session_under(disk="200M") as session:
        session.write_file("large", data)
        assert session.exec(["md5sum", "large"]).stdout.split()[0] == hashlib.md5(data).hexdigest()
        assert session.read_file("large") == data
        assert session.exec(["sh", "-c", "echo $#", "sh", *["x" * 1023] * 1024]).stdout == "1024\n"


def test_a_port_can_be_forwarded(box):
    with box.session() as session:
        session.write_file("page", body := os.urandom(3 << 20))
        server = session.spawn(["python3", "-u", "-m", "http.server", "8000", "--bind", "127.0.0.1"])
        assert server.readline(timeout=PATIENCE).startswith(b"Serving")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", 8000))
        port = session.forward(8000)
        assert [urllib.request.urlopen(f"http://127.0.0.1:{port}/page").read() == body for _ in range(3)] == [
            True
        ] * 3
        with socket.create_connection(("127.0.0.1", session.forward(8001)), PATIENCE) as unanswered:
            assert unanswered.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


@pytest.mark.root
def test_a_forwarded_port_serves_only_the_callers_user(session):
    def answer_for(user, port, host):
        os.seteuid(user)  # A socket belongs to the user who made it.
        try:
            client = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        finally:
            os.seteuid(0)
        with client, contextlib.suppress(ConnectionError):
            client.settimeout(PATIENCE)
            client.connect((host, port))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return client.recv(4)
        return b""

    server = session.spawn(["python3", "-u", "-m", "http.server", "8000", "--bind", "127.0.0.1"])
    assert server.readline(timeout=PATIENCE).startswith(b"Serving")
    port = session.forward(8000)
    for host in ("127.0.0.1", "::ffff:127.0.0.1"):
        assert [answer_for(user, port, host) for user in (4242, 0)] == [b"", b"HTTP"]


def test_a_branch_has_the_files_and_variables_and_no_processes(session):
    session.run("x = 1")
    shell(
        session,
        "mkdir -p d/empty; echo a > d/f; chmod 751 d/f; touch -d @5 d/f; ln -s d/f l; echo h > ~/h; sleep 500 &",
    ).check()
    describe = "find . ~ -mindepth 1 -printf '%p %y %m %l\\n' | sort; stat -c %Y d/f; cat l ~/h"
    with session.branch() as other:
        assert shell(other, describe).stdout == shell(session, describe).stdout
        assert (other.run("x").ok, other.exec(["pgrep", "sleep"]).stdout) == (True, "")
        other.write_file("d/f", "b")
    assert session.read_file("d/f") == b"a\n"


def test_a_workspace_is_saved_and_restored(box, session, tmp_path):
    shell(session, "mkdir d; echo a > d/f; chmod +x d/f; ln -s d/f l").check()
    session.save(tmp_path / "saved.tar")
    with tarfile.open(tmp_path / "saved.tar") as archive:
        assert sorted(archive.getnames()) == [".", "./d", "./d/f", "./l"]
    (tmp_path / "junk").write_text("junk" * 999)
    with box.session() as other:
        other.restore(tmp_path / "saved.tar")
        assert shell(other, "test -x d/f && cat l").stdout == "a\n"
        with pytest.raises(agentbox.PolicyError, match="cannot restore"):
            other.restore(tmp_path / "junk")
        shell(other, "chmod 0 d/f").check()
        with pytest.raises(agentbox.PolicyError, match="cannot save"):
            other.save(tmp_path / "junk")
    assert (sorted(os.listdir(tmp_path)), (tmp_path / "junk").stat().st_size) == (["junk", "saved.tar"], 3996)


@pytest.mark.parametrize("key", ["session_idle", "session_lifetime", "cpu_time"])
def test_a_session_ends_at_its_limits(key):
    with session_under(**{key: 1}) as session:
        if key == "session_idle":
            assert session.exec(["sleep", "1.5"]).ok  # A step under way is not idleness.
        if key == "cpu_time":  # It may run out in a step or between two.
            with pytest.raises(agentbox.PolicyError, match=r"limits\.cpu_time"):
                while True:
                    if not session.run("sum(range(10**6))").ok:
                        eventually(lambda: session.closed)
        eventually(lambda: session.closed)
        with pytest.raises(agentbox.PolicyError, match=f"limits.{key}"):
            session.exec(["true"])
        assert [violation.target for violation in session.close().violations] == [f"limits.{key}"]


def test_a_step_that_is_arriving_as_its_session_ends_has_the_sessions_outcome():
    outcomes = set()
    with agentbox.Sandbox(agentbox.Policy(limits={"session_lifetime": "50ms"})) as box:
        for _ in range(40):
            with box.session() as session, pytest.raises(agentbox.PolicyError, match="session_lifetime"):
                while True:
                    outcomes.add(session.exec(["true"], files={"large": bytes(4 << 20)}).outcome)
    assert outcomes - {"exited"} == {"timeout"}


@pytest.mark.cgroups
def test_limits_cover_the_session_as_a_whole():
    with session_under(disk="2M", processes=3) as session:
        writes = [shell(session, f"head -c 800K /dev/zero > {name}") for name in "abc"]
        assert [each.ok for each in writes] == [True, True, False]
        assert "No space left" in writes[2].stderr
        handles = [session.spawn(["sleep", "500"]) for _ in range(3)]
        assert session.exec(["true"]).start_errno == errno.EAGAIN
        handles[0].kill()
        assert session.exec(["true"]).ok


def test_each_step_has_its_own_violations_and_record(tmp_path):
    heard = []
    with (
        agentbox.Sandbox(audit_log=tmp_path / "log", on_violation=heard.append) as box,
        box.session(agent="a") as session,
    ):
        steps = [
            session.run(swallowing("open('/usr/first', 'w')")),
            session.run(swallowing("socket.getaddrinfo('probe.example', 1)")),
            shell(
                session,
                "touch /usr/third; (until test -e go; do sleep 0.01; done; touch /usr/late; touch done) &",
            ),
        ]
        session.write_file("go", "")
        eventually(lambda: not alarms(result := session.exec(["test", "-e", "done"])) and result.ok)
        whole = session.close()
    targets = [["/usr/first"], ["probe.example"], ["/usr/third"], ["/usr/late"]]
    assert [[target for _, target, _ in alarms(each)] for each in [*steps, whole]] == targets
    assert [[each.target] for each in heard if each.severity > "low"] == targets
    starts = audit.show(tmp_path / "log", type="start", agent="a")
    assert [each["call_id"] for each in starts[:4]] == [each.call_id for each in [whole, *steps]]
    assert {each["session"] for each in starts[1:]} == {whole.call_id}
    assert starts[4]["action"] == "write_file"
    with pytest.raises(agentbox.PolicyError, match="part of a session"):
        audit.replay(tmp_path / "log", steps[0].call_id)


@pytest.mark.cgroups
def test_stop_on_ends_the_session():
    with (
        agentbox.Sandbox(agentbox.Policy(preset="strict", scan={"mode": "flag"})) as box,
        box.session() as session,
    ):
        session.write_file("f", "read")
        assert session.run("open('f').read()").value == "'read'"
        assert session.run(swallowing("libc.unshare(1)")).outcome == "stopped"
        eventually(lambda: session.closed)
        with pytest.raises(agentbox.PolicyError, match="stop_on"):
            session.run("")


def test_closing_ends_the_steps_under_way():
    for close in (lambda box, session: session.close(), lambda box, session: box.close()):
        box = agentbox.Sandbox(max_cells=1)
        session = box.session()
        process = session.spawn(["sh", "-c", "echo; exec sleep 500"])
        process.readline()
        close(box, session)
        assert (process.wait(PATIENCE).outcome, session.closed) == ("cancelled", True)


def test_steps_leave_no_descriptor_in_the_host(session):
    def take_steps():
        for _ in range(100):
            assert session.run("1").ok and session.exec(["true"]).ok and session.list_files() == []
        return len(os.listdir("/proc/self/fd"))

    assert take_steps() >= take_steps() - 2


def test_the_shell_command():
    piped = subprocess.run(
        [COMMAND, "shell"], input="touch /usr/probe; exit 3", capture_output=True, text=True, check=False
    )
    assert (piped.returncode, "blocked write /usr/probe" in piped.stderr) == (3, True)
    controller, terminal = os.openpty()
    with subprocess.Popen([COMMAND, "shell"], stdin=terminal, stdout=terminal) as process:
        seen = b""
        while b"$ " not in seen:
            seen += os.read(controller, 999)
        os.write(controller, b"test -t 0 && exit 4\n")
        assert process.wait(PATIENCE) == 4
    os.close(controller)
    os.close(terminal)
