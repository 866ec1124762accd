"""The same calls with no namespaces. `box` and `cold_box` are at the process level here."""

import os
import re
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import (
    IS_ROOT,
    TEST_ADDRESS,
    Sleeper,
    alarms,
    attempt,
    children_of,
    eventually,
    printed,
    python_command,
    swallowing,
    unconfined,
)
from test_languages import TIMES_SEVEN, make_venv
from test_warm import CALL, effects
from warm_programs import PROGRAMS

import agentbox

pytestmark = pytest.mark.filterwarnings("ignore::agentbox.HostWarning")

# These print their own process id, or need /proc or a named socket.
NOT_COMPARABLE = {
    "environment",
    "command line",
    "descriptors",
    "signals",
    "the main thread",
    "a pool by forkserver",
}


def test_it_says_what_it_is(box):
    enforced = box.run("").check().enforced
    assert (enforced.isolation, enforced.namespaces, enforced.seccomp, enforced.warm) == (
        "process",
        [],
        True,
        True,
    )
    assert enforced.landlock >= 6


def test_it_is_chosen_only_if_the_policy_names_it(box):
    forbidden = bool(os.environ.get("AGENTBOX_TEST_NO_NAMESPACES"))
    with agentbox.Sandbox(agentbox.Policy(isolation=["container", "process"])) as either:
        assert either.run("").enforced.isolation == ("process" if forbidden else "container")
    diagnosis = agentbox.doctor()
    assert diagnosis.ok is not forbidden
    assert [check.status for check in diagnosis.checks[:2]] == ["failed" if forbidden else "ok", "ok"]


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - NOT_COMPARABLE))
def test_a_warm_call_behaves_as_a_cold_one(box, cold_box, name):
    def anonymous(result):
        return re.sub(r"agentbox-cells-\w+/\d+", "", repr(effects(result)))

    warm, cold = (each.run(PROGRAMS[name], **CALL) for each in (box, cold_box))
    assert warm.enforced.warm
    assert anonymous(warm) == anonymous(cold)


# The others may be installed in root's home.
@pytest.mark.parametrize("language", ["bash", "c", *["javascript", "java", "rust"] * IS_ROOT])
def test_other_languages_run(box, language):
    result = box.run(TIMES_SEVEN[language], language=language, input="6\n").check()
    assert (result.stdout.strip(), alarms(result)) == ("42", [])


def test_ordinary_work(either_box):
    source = """
        import multiprocessing, os, shutil, subprocess, tempfile
        from multiprocessing import shared_memory
        with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1]))
        block = shared_memory.SharedMemory(create=True, size=9); block.close(); block.unlink()
        shutil.copytree("d", os.path.join(tempfile.gettempdir(), "e"))
        script = "chmod +x d/s; d/s; tar cf ~/t d; tar xf ~/t; touch -d @5 d/s; stat -c %Y d/s; git init -q ~/r; id root > /dev/null"
        subprocess.run(["bash", "-ec", script], check=True)
        open("made", "w").close()
    """
    result = either_box.run(
        source.replace("\n        ", "\n"), files={"d/s": "#!/bin/sh\necho ran > /dev/stdout"}
    ).check()
    assert (result.stdout, result.stderr, result.files) == ("[1]\nran\n5\n", "", {"made": b""})
    assert not alarms(result)


def test_preload(make_box):
    with agentbox.Sandbox(make_box().policy, preload=["numpy", "tempfile"]) as box:
        source = "import os, sys, tempfile; print('numpy' in sys.modules, tempfile.gettempdir() == os.getcwd()[:-9] + 'tmp')"
        assert printed(box, source) == "True True"


CHANGES = [
    "open(path, 'a')",
    "os.truncate(path, 4)",
    "os.chmod(path, 0o644)",
    "os.chmod(os.open(path, os.O_RDONLY), 0o644)",
    "os.chmod(f'/proc/self/fd/{os.open(path, os.O_PATH)}', 0o644)",
    "os.symlink(path, 'link'); os.chmod('link', 0o644)",
    "os.chmod('f', 0o644, dir_fd=os.open(os.path.dirname(path), os.O_PATH))",
    "os.link(path, 'hard')",
    "os.chown(path, os.getuid(), -1)",
    "os.utime(path, (1, 1))",
    "os.utime(os.open(path, os.O_RDONLY))",
    "os.setxattr(path, 'user.a', b'b')",
    "import fcntl; fcntl.ioctl(f := open(path), 0x40086602, fcntl.ioctl(f, 0x80086601, bytes(8)))",  # chattr
    "os.remove(path)",
]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("statement", CHANGES)
def test_a_hosts_file_cannot_be_changed(box, tmp_path, statement, declared):
    path = tmp_path / "f"
    path.write_text("text")
    before = path.stat().st_ctime_ns
    probe = attempt(statement, f"path = '{path}'")
    assert printed(box, probe, read=[tmp_path] * declared) in ("EACCES", "EXDEV", "ENOTSUP", "ENOTTY")
    assert path.stat().st_ctime_ns == before
    assert unconfined(probe) == "done"


def test_only_declared_paths_are_readable(either_box, tmp_path):
    (tmp_path / "f").write_text("text")
    for statement in (f"open('{tmp_path}/f')", f"os.listdir('{tmp_path}')"):
        assert printed(either_box, attempt(statement)) == "EACCES"
        assert printed(either_box, attempt(statement), read=[tmp_path]) == "done"
    assert either_box.exec(["cat", "f"], read=[tmp_path], cwd=tmp_path).stdout == "text"


def test_a_virtualenvs_tokens_stay_closed(box, tmp_path):
    python, _ = make_venv(tmp_path)
    with agentbox.Sandbox(box.policy, python=python) as own:
        assert printed(own, attempt(f"open('{tmp_path}/pyvenv.cfg')")) == "done"
        assert printed(own, attempt(f"open('{tmp_path}/bin/activate')")) == "EACCES"


def test_an_input_cannot_hold_other_cells_workspaces(box):
    with pytest.raises(agentbox.PolicyError, match="other cells' workspaces"):
        box.run("", read=[tempfile.gettempdir()])


def test_the_users_folders_follow_its_home(either_box):
    assert (
        printed(either_box, "import os, site; print(site.USER_BASE == os.path.expanduser('~/.local'))")
        == "True"
    )


def test_a_thread_can_lower_its_own_priority(box):
    assert (
        printed(box, "import os; os.sched_setaffinity(0, os.sched_getaffinity(0)); print(os.nice(19))")
        == "19"
    )


def test_what_needs_a_mount_is_refused_by_name(box, tmp_path):
    with pytest.raises(agentbox.PolicyError, match='PATH:AT needs a mount, which isolation = "process"'):
        box.run("", read=[f"{tmp_path}:/data"])


@pytest.mark.parametrize("address", [("127.0.0.1", 0), "\0agentbox-test", "in a folder"])
def test_no_socket_of_the_hosts_can_be_reached(box, tmp_path, address):
    family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
    with socket.socket(family, socket.SOCK_DGRAM) as server:
        server.bind(str(tmp_path / "s") if address == "in a folder" else address)
        makers = [f"socket.socket({int(family)}, socket.SOCK_DGRAM)"]
        makers += ["socket.socketpair(type=socket.SOCK_DGRAM)[0]"] * (family == socket.AF_UNIX)
        for maker in makers:
            probe = attempt(f"{maker}.sendto(b'x', {server.getsockname()!r})")
            assert (unconfined(probe), server.recv(9)) == ("done", b"x")
            assert printed(box, probe, read=[tmp_path]) in ("ENOTSUP", "ENOTTY")
            assert not select.select([server], [], [], 0)[0]


@pytest.mark.parametrize(
    "statement",
    [
        "os.kill(pid, 0)",
        "open(f'/proc/{pid}/environ')",
        "open(f'/proc/{pid}/cmdline')",
        "os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, pid))",
        "os.sched_setaffinity(pid, os.sched_getaffinity(pid))",
    ],
)
def test_other_processes_are_out_of_reach(either_box, statement):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert unconfined(attempt(statement, f"pid = {other.pid}")) == "done"
        for target in (other.pid, "os.getppid()"):
            assert printed(either_box, attempt(statement, f"pid = {target}")) in ("EPERM", "EACCES")


def test_one_cell_cannot_read_anothers_workspace(box):
    seen = []

    def look(folder):
        seen.append(printed(box, attempt(f"open({folder!r} + '/main.sh')")))
        assert Path(folder, "main.sh").exists()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        box.run("printf $PWD; sleep 50", language="bash", on_stdout=look)
    assert seen == ["EACCES"]


def test_the_workspace_is_removed_whatever_is_in_it(make_box, tmp_path):
    (tmp_path / "kept").touch()
    source = f"""
        import os
        print(os.path.dirname(os.getcwd()))
        os.symlink("{tmp_path}", "link")
        for _ in range(3000): os.mkdir("d"); os.chdir("d")
        os.mkdir("locked", 0)
    """
    with make_box(limits={"disk": "none"}) as box:
        folder = Path(printed(box, source))
        assert folder.parent.exists()
        assert not folder.exists()
    assert not folder.parent.exists()
    assert (tmp_path / "kept").exists()


def test_a_workspace_swapped_for_a_link_returns_nothing(box, tmp_path):
    (tmp_path / "secret").touch()
    result = box.run(f"import os; os.rename(os.getcwd(), '../old'); os.symlink('{tmp_path}', '../workspace')")
    assert ("PermissionError" in result.stderr, result.files) == (True, {})


def test_no_process_outlives_the_call(either_box):
    sleeper = Sleeper()
    source = f"import subprocess; subprocess.run(['setsid', '--fork', *{sleeper.argv}]); print(); import time; time.sleep(0.5)"
    seen = []
    either_box.run(source, on_stdout=lambda _: seen.extend(eventually(sleeper.pids)))
    assert seen
    assert not sleeper.pids()


@pytest.mark.parametrize("generation", [0, 1, 2, 3], ids=["host", "spawner", "template", "init"])
def test_no_process_outlives_a_killed_helper(box, generation):
    sleeper = Sleeper()
    host = f"""
        import agentbox
        box = agentbox.Sandbox(agentbox.Policy(isolation="process", warm=False), spare_cells=0)
        try: box.exec(["setsid", "--fork", "--wait", *{sleeper.argv}])
        except agentbox.HostError: pass
    """
    with subprocess.Popen(python_command(host)) as process:
        [pid] = eventually(sleeper.pids)
        folder = Path(os.readlink(f"/proc/{pid}/cwd")).parents[1]
        victim = process.pid
        for _ in range(generation):
            [victim] = children_of(victim)
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: not sleeper.pids())
    agentbox.Sandbox(box.policy).close()  # It sweeps what a killed spawner left.
    eventually(lambda: not folder.exists())


@pytest.mark.parametrize(
    ("limits", "source", "outcome", "says"),
    [
        ({"timeout": 0.3}, "time.sleep(50)", "timeout", ""),
        ({"cpu_time": 0.3}, "while time.process_time() < 20: pass", "cpu_limit", ""),
        ({"memory": "64M"}, "block = b'x' * (200 << 20); time.sleep(20)", "out_of_memory", ""),
        (
            {"disk": "1M"},
            "for n in 'abc': open(n, 'wb').write(bytes(600_000))\ntime.sleep(20)",
            "signaled",
            "limits.disk",
        ),
        (
            {"disk": "1M"},
            "kept = [tempfile.TemporaryFile() for _ in 'abc']\nfor f in kept: f.write(bytes(600_000))\ntime.sleep(20)",
            "signaled",
            "limits.disk",
        ),
    ],
)
def test_the_limits_hold(make_box, limits, source, outcome, says):
    with make_box(limits=limits) as box:
        result = box.run("import tempfile, time\n" + source)
    assert result.outcome == outcome
    assert says in result.stderr


def test_one_file_cannot_pass_the_disk_limit(box, make_box):
    probe = attempt("open('f', 'wb').write(bytes(3 << 20))")
    assert printed(box, probe) == "done"
    with make_box(limits={"disk": "1M"}) as small:
        result = small.run(probe)
    # The file stops at the limit, where a sample of the whole workspace may kill the cell first.
    assert result.stdout == "EFBIG\n" or (result.outcome == "signaled" and "limits.disk" in result.stderr)


def test_the_process_limit_holds(box, make_box):
    probe = attempt("for _ in range(20): subprocess.Popen(['sleep', '20'])", "import subprocess, time")
    assert printed(box, probe) == "done"
    with make_box(limits={"processes": 5}) as few:
        if few.run("").enforced.limits == "rlimit":  # The count is sampled, and passing it kills the cell.
            result = few.run(probe + "time.sleep(20)")
            assert (result.outcome, "limits.processes" in result.stderr) == ("signaled", True)
        else:
            assert printed(few, probe) == "EAGAIN"


def test_only_the_runtime_is_executable_if_the_policy_says_so(make_box):
    with make_box(filesystem={"execute": "runtime"}) as box:
        assert printed(box, attempt("subprocess.run(['true'])", "import subprocess")) == "EACCES"


def test_violations_are_reported_here_too(either_box, tmp_path):
    result = either_box.run(
        swallowing(
            f"open('{tmp_path}/f', 'w')",
            f"os.chmod('{tmp_path}', 0o700)",
            f"socket.create_connection(('{TEST_ADDRESS}', 9))",
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', 9))",
            "socket.getaddrinfo('probe.example', 443)",
            "libc.ptrace(1, 0, 0, 0)",
        )
    )
    targets = [f"{tmp_path}/f", str(tmp_path), f"{TEST_ADDRESS}:9", "127.0.0.1:9", "probe.example", "ptrace"]
    assert [target for _, target, _ in alarms(result)] == targets


def test_verify_passes_and_names_what_this_level_leaves_open(make_box, tmp_path):
    policy = make_box(warm=False).policy
    with agentbox.Sandbox(policy, audit_log=tmp_path / "log") as box:
        box.run("")
    found = agentbox.verify(policy)
    assert found.ok, str(found)
    assert {"find_host_file", "host_name"} <= {probe.name for probe in found.probes if "open" in probe.detail}
    assert '"score">1<' in agentbox.audit.report(tmp_path / "log")


def test_asking_for_its_own_name_or_a_terminal_is_no_alarm(either_box):
    assert not alarms(either_box.run(swallowing("socket.getfqdn()", "import pty; pty.openpty()")).check())


def test_a_session(either_box, tmp_path):
    (tmp_path / "f").write_text("host")
    kept, doomed = Sleeper(), Sleeper()
    with either_box.session() as session:
        session.write_file("/workspace/d/f", "text")
        session.run(f"import os, subprocess; x = open('d/f').read(); os.symlink('{tmp_path}', 'out')").check()
        session.spawn(kept.argv)
        assert session.exec(["setsid", "--fork", "--wait", *doomed.argv], timeout=0.5).outcome == "timeout"
        assert (session.run("x").value, len(kept.pids()), doomed.pids()) == ("'text'", 1, [])
        assert printed(session, TIMES_SEVEN["c"], language="c", input="6") == "42"
        for action, says in (
            (lambda: session.read_file("out/f"), "Permission denied"),
            (lambda: session.write_file("out/f", ""), "Permission denied"),
            (lambda: session.run("", files={"out/f": ""}), "collides with .* a link"),
        ):
            with pytest.raises(agentbox.Error, match=says):
                action()
        with session.branch() as other:
            assert other.read_file("d/f") == b"text"
    assert ((tmp_path / "f").read_text(), kept.pids()) == ("host", [])
    with pytest.raises(agentbox.PolicyError, match="overlay: it needs a mount"):
        either_box.session(overlay=tmp_path)
