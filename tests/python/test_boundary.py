"""Each wall of a cell, with a probe that is shown to work where the wall is absent."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    TEST_ADDRESS,
    Sleeper,
    attempt,
    eventually,
    printed,
    run_with,
    unconfined,
    with_failing_call,
)

import agentbox

SYSTEM_CALL = (
    "import ctypes\n"
    "libc = ctypes.CDLL(None, use_errno=True)\n"
    "def checked(result):\n"
    "    if result < 0: raise OSError(ctypes.get_errno(), '')\n"
)


@pytest.mark.guest
def test_every_namespace_is_new(either_box):
    probe = """
        import os
        print(*(os.readlink(f"/proc/self/ns/{name}") for name in "user mnt pid net ipc uts cgroup".split()))
    """
    hosts = set(unconfined(probe).split())
    cells = set(printed(either_box, probe).split())
    assert len(cells) == len(hosts) == 7
    assert not cells & hosts


def test_two_cells_at_once_share_no_namespace(either_box):
    probe = """import os, time
print(*(os.readlink(f"/proc/self/ns/{name}") for name in "user mnt pid net ipc uts cgroup".split()))
time.sleep(0.5)"""
    first, second = (set(result.stdout.split()) for result in either_box.map([probe, probe], parallel=2))
    assert len(first | second) == 14


@pytest.mark.guest
def test_the_host_sees_an_unprivileged_user(box):
    sleeper = Sleeper()
    seen = {}

    def look(_text):
        [pid] = eventually(sleeper.pids)
        seen.update(line.split(":\t") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        os.kill(pid, signal.SIGKILL)

    box.run(f"echo; exec {' '.join(sleeper.argv)}", language="bash", on_stdout=look)
    assert len(set(seen["Uid"].split())) == 1
    assert "0" not in seen["Uid"].split() + seen["Gid"].split() + seen["Groups"].split()


@pytest.mark.parametrize("process", ["self", "1"])
@pytest.mark.guest
def test_no_capability_is_left(either_box, process):
    status = dict(
        line.split(":\t")
        for line in printed(either_box, f"print(open('/proc/{process}/status').read())").splitlines()
    )
    assert {int(status[f"Cap{name}"], 16) for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_nothing_survives_a_call(either_box):
    places = ["/workspace", "/tmp", "/var/tmp", "/dev/shm", "/home/agent"]
    probe = f"""
        import builtins, os
        paths = [place + "/mark" for place in {places}]
        def look(): print(sum(map(os.path.exists, paths)), hasattr(builtins, "mark"), "MARK" in os.environ)
        look()
        for path in paths: open(path, "w").close()
        builtins.mark = os.environ["MARK"] = "left"
        look()
    """
    for _ in range(6):
        assert printed(either_box, probe) == "0 False False\n5 True True"


def test_only_the_writable_places_are_writable(either_box):
    probe = """
        import os
        points = {line.split()[4] for line in open("/proc/self/mountinfo")}
        print(*sorted(point for point in points if not os.statvfs(point).f_flag & os.ST_RDONLY))
    """
    assert printed(either_box, probe) == "/dev/pts /dev/shm /home/agent /tmp /var/tmp /workspace"


@pytest.mark.parametrize(
    "path", ["/sys", "/etc/shadow", "/usr/src", "/usr/local/etc", "/var/log", "/dev/kmsg"]
)
def test_the_rest_of_the_host_is_absent(box, path):
    assert os.path.exists(path)
    assert printed(box, attempt(f"os.lstat({path!r})")) == "ENOENT"


@pytest.mark.parametrize("name", ["version", "cmdline", "interrupts", "devices", "sys/kernel/random/boot_id"])
def test_proc_hides_the_hosts_details(box, name):
    assert Path("/proc", name).read_text()
    result = box.exec(["cat", f"/proc/{name}"])
    assert result.stdout == ""
    assert result.ok or "No such file" in result.stderr


def test_the_host_has_another_name(box):
    assert printed(box, "import socket; print(socket.gethostname())") == "agentbox" != socket.gethostname()


@pytest.mark.parametrize("address", ["127.0.0.1", TEST_ADDRESS])
def test_a_server_on_the_host_is_out_of_reach(either_box, address):
    with socket.create_server((address, 0)) as server:
        probe = attempt(f"socket.create_connection({server.getsockname()})")
        assert unconfined(probe) == "done"
        assert printed(either_box, probe) in ("ECONNREFUSED", "ENETUNREACH")


def test_an_abstract_socket_on_the_host_is_out_of_reach(box):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0agentbox-test-{os.getpid()}")
        server.listen()
        probe = attempt(f"socket.socket(socket.AF_UNIX).connect({server.getsockname()})")
        assert unconfined(probe) == "done"
        assert printed(box, probe) == "ECONNREFUSED"


def test_loopback_is_the_only_interface_that_is_up(box):
    assert printed(box, "print(len(open('/proc/net/route').readlines()[1:]))") == "0"
    assert [
        line.split()[0] for line in box.exec(["ip", "-brief", "link", "show", "up"]).stdout.splitlines()
    ] == ["lo"]


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("checked(libc.unshare(0x10000000))", "EPERM"),
        ("checked(libc.ptrace(0, 0, 0, 0))", "EPERM"),
        ("checked(libc.process_vm_readv(os.getpid(), 0, 0, 0, 0, 0))", "EPERM"),
        ("socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)", "EPROTONOSUPPORT"),
        ("import fcntl, pty, termios; fcntl.ioctl(pty.openpty()[1], termios.TIOCSETD, bytes(4))", "EPERM"),
    ],
)
def test_the_filter_refuses(either_box, statement, refusal):
    probe = attempt(statement, SYSTEM_CALL)
    assert unconfined(probe) == "done"
    assert printed(either_box, probe) == refusal


@pytest.mark.guest
def test_landlock_is_a_second_wall(box):
    if not box.exec(["true"]).enforced.landlock:
        pytest.skip("needs Landlock")
    # Mounting is refused by the filter too, so the count of layers is what shows that one is there.
    probe = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.prctl(38, 1, 0, 0, 0)
        ruleset = libc.syscall(444, ctypes.byref(ctypes.c_uint64(1 << 6)), 8, 0)
        print(sum(libc.syscall(446, ruleset, 0) == 0 for _ in range(100)))
    """
    assert int(printed(box, probe)) == int(unconfined(probe)) - 1


def test_the_other_walls_hold_without_landlock():
    probe = attempt("open('/usr/lib/agentbox-probe', 'w')")
    script = (
        f"import agentbox\nresult = agentbox.run({probe!r})\nprint(result.enforced.landlock, result.stdout)"
    )
    assert unconfined(with_failing_call("landlock_create_ruleset", "ENOSYS") + script) == "0 EROFS"


@pytest.mark.parametrize(
    "statement",
    [
        "open(f'/proc/{pid}/mem', 'rb')",
        "os.readlink(f'/proc/{pid}/fd/0')",
        "open(f'/proc/{pid}/environ')",
        "import resource; resource.prlimit(pid, resource.RLIMIT_NOFILE, (99, 99))",
    ],
)
def test_init_is_closed_to_the_program(either_box, statement):
    assert unconfined(attempt(statement, "pid = os.getpid()")) == "done"
    assert printed(either_box, attempt(statement, "pid = 1")) in ("EACCES", "EPERM")


def test_init_shrugs_off_signals(either_box):
    probe = """
        import os, socket
        assert socket.gethostname() == "agentbox" and os.getppid() == 1 and os.getpid() == 2
        for number in range(1, 65): os.kill(1, number)
        print("alive")
    """
    assert printed(either_box, probe) == "alive"


def test_the_process_group_is_the_cells_own(either_box):
    # A group or session whose leader is outside the pid namespace shows as 0.
    assert printed(either_box, "import os; print(os.getpgrp(), os.getsid(0))") == "1 1"


def test_the_hosts_terminal_is_not_the_cells():
    probe = attempt("open('/dev/tty')")
    host = f"{probe}\nimport agentbox\nprint(agentbox.run({probe!r}).stdout, end='')"
    controller, terminal = os.openpty()
    command = ["setsid", "--ctty", "--wait", sys.executable, "-c", host]
    seen = subprocess.run(command, stdin=terminal, stdout=subprocess.PIPE, text=True, check=True).stdout
    os.close(controller)
    os.close(terminal)
    assert seen == "done\nENXIO\n"


def test_core_dumps_stay_off(either_box):
    probe = """
        import resource
        before = resource.getrlimit(resource.RLIMIT_CORE)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        print(before == resource.getrlimit(resource.RLIMIT_CORE), max(before), int(open("/proc/self/coredump_filter").read(), 16))
    """
    assert printed(either_box, probe) in ("True 1 0", "True 0 0")


@pytest.mark.parametrize(
    "call",
    [
        "unshare", "clone", "mount", "mount_setattr", "move_mount", "open_tree", "pivot_root", "umount2",
        "sethostname", "close_range", "capset", "setsid", "socket", "prlimit64", "seccomp",
        "landlock_add_rule", "landlock_restrict_self",
    ],
)  # fmt: skip
def test_code_never_runs_when_a_step_of_set_up_fails(call):
    script = (
        "import agentbox\n"
        "try: print(agentbox.run('print(\"ran\")').stdout)\n"
        "except agentbox.HostError: print('refused')"
    )
    assert unconfined(with_failing_call(call, "EIO") + script) == "refused"


@pytest.mark.cgroups
@pytest.mark.guest
class TestStrict:
    @pytest.fixture
    def strict(self):
        with agentbox.Sandbox(agentbox.Policy(preset="strict", scan={"mode": "off"}), spare_cells=0) as box:
            yield box

    def test_it_is_cold_and_has_no_proc(self, strict):
        result = strict.run("import os, ssl, sqlite3; print(os.listdir('/proc'))")
        assert (result.stdout, result.enforced.warm) == ("[]\n", False)

    @pytest.mark.parametrize(
        "statement",
        [
            "subprocess.run(['true'])",
            "open('/usr/bin/true', 'rb')",  # Or the loader could be asked to run it.
            "print('#!' + sys.executable, file=open('s', 'w'), flush=True); os.chmod('s', 0o755); subprocess.run('./s')",
            "os.memfd_create('program')",
        ],
    )
    def test_only_the_runtime_is_executable(self, box, strict, statement):
        probe = attempt(statement, "import subprocess, sys")
        assert printed(box, probe) == "done"
        assert printed(strict, probe) in ("EACCES", "ENOSYS")

    def test_the_runtime_can_start_itself(self, strict):
        assert (
            printed(strict, "import subprocess, sys; subprocess.run([sys.executable, '-c', 'print(1)'])")
            == "1"
        )

    def test_exec_runs_its_one_program(self, strict):
        assert strict.exec(["echo", "hi"]).stdout == "hi\n"
        refused = strict.exec(["env", "true"])
        assert (refused.exit_code, "Permission denied" in refused.stderr) == (126, True)

    def test_a_compiler_has_proc_and_its_program_does_not(self):
        row = {"file": "m", "compile": ["ls", "/proc/self/exe"], "run": ["ls", "/proc"]}
        result = run_with(
            "", {"preset": "strict", "scan": {"mode": "off"}, "languages": {"x": row}}, language="x"
        )
        assert (result.ok, result.stdout) == (True, "")

    def test_compiled_code_runs(self, strict):
        assert printed(strict, 'int puts(const char*); int main() { puts("hi"); }', language="c") == "hi"
