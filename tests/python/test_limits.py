"""Each key of [limits]. Every program here is bounded by itself, should its limit fail."""

import os
import signal
import tempfile
import textwrap
from pathlib import Path

import pytest
from support import IS_EMULATED, PATIENCE, Sleeper, attempt, eventually, printed, run_with

import agentbox

pytestmark = pytest.mark.guest

SPIN = "import time\nwhile time.process_time() < {seconds}: pass"


def test_enforced_names_the_mechanism(box):
    expected = os.environ.get("AGENTBOX_TEST_EXPECT_LIMITS")
    assert box.exec(["true"]).enforced.limits in (
        [expected] if expected else ["cgroup-v2", "cgroup-v1", "rlimit"]
    )


def test_the_signal_for_a_large_file_is_no_limit_if_the_program_sent_it(box):
    result = box.exec(["sh", "-c", "kill -XFSZ $$"])
    assert (result.signal, list(result.violations)) == (signal.SIGXFSZ, [])


def test_a_timeout_leaves_no_process(box):
    sleeper = Sleeper()
    script = f"trap '' TERM; setsid {' '.join(sleeper.argv)} & echo; wait"
    seen = []
    timeout = 10 if IS_EMULATED else 1
    result = box.run(
        script, language="bash", timeout=timeout, on_stdout=lambda _: seen.extend(eventually(sleeper.pids))
    )
    assert (result.outcome, result.exit_code, result.signal) == ("timeout", None, None)
    assert seen
    assert not sleeper.pids()


def test_a_timeout_works_while_input_is_unread(box):
    result = box.run("echo x > f; sleep 50", language="bash", input=bytes(8 << 20), timeout=2)
    assert (result.outcome, result.files) == ("timeout", {"f": b"x\n"})


def test_cpu_time_counts_work_and_not_waiting():
    limits = {"limits": {"cpu_time": 1}, "warm": True}
    assert run_with("import time; time.sleep(1.5)", limits).ok
    result = run_with(SPIN.format(seconds=20), limits)
    assert result.outcome == "cpu_limit"
    assert 1 <= result.usage.cpu_seconds < 10


def test_cpu_time_counts_children_that_nobody_waits_for():
    source = """
        import os, signal, time
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(40):
            if os.fork() == 0:
                while time.process_time() < 0.2: pass
                os._exit(0)
            time.sleep(0.25)
    """
    assert run_with(source, {"limits": {"cpu_time": 1}}).outcome == "cpu_limit"


@pytest.mark.cgroups
def test_cpus_is_a_rate():
    usage = run_with(SPIN.format(seconds=0.4), {"limits": {"cpus": 0.2}}).check().usage
    assert usage.cpu_seconds / usage.wall_seconds < 0.3


@pytest.mark.parametrize("warm", [True, False])
def test_memory_is_the_sum_over_processes(warm):
    source = """
        import os, time
        if child := os.fork(): time.sleep(0.1)
        block = b"x" * (80 << 20)
        time.sleep(1)
        if child and os.wait()[1]: exit(1)
    """
    assert run_with(source, {"warm": warm, "limits": {"memory": "128M"}}).outcome == "out_of_memory"
    result = run_with(source, {"warm": warm, "limits": {"memory": "256M"}}).check()
    assert 80 << 20 < result.usage.peak_memory_bytes <= 256 << 20


def test_running_out_of_memory_keeps_output_and_files():
    source = "import time; print('begun'); open('f', 'w').close(); block = b'x' * (300 << 20); time.sleep(5)"
    result = run_with(source, {"limits": {"memory": "64M"}})
    assert (result.outcome, result.stdout, result.files) == ("out_of_memory", "begun\n", {"f": b""})


def test_a_mapped_file_counts_once():
    source = """
        import mmap, os, time
        file = os.open("/dev/shm/a", os.O_CREAT | os.O_RDWR)
        os.ftruncate(file, 40 << 20)
        mapped = mmap.mmap(file, 0)
        for at in range(0, 40 << 20, 4096): mapped[at] = 1
        time.sleep(0.2)
    """
    assert run_with(source, {"limits": {"memory": "64M"}}).ok


def test_files_count_as_memory():
    result = run_with(
        "head -c 90M /dev/zero > /tmp/f && sleep 5", {"limits": {"memory": "32M"}}, language="bash"
    )
    assert result.outcome == "out_of_memory"


@pytest.mark.parametrize("place", ["/tmp", "/var/tmp", "/dev/shm", "/home/agent"])
def test_one_disk_limit_covers_every_place(place):
    probe = attempt(f"open('a', 'wb').write(bytes(600_000)); open('{place}/b', 'wb').write(bytes(600_000))")
    assert run_with(probe, {"limits": {"disk": "1M"}}).stdout == "ENOSPC\n"
    assert run_with(probe, {"limits": {"disk": "2M"}}).stdout == "done\n"


def test_empty_files_fill_the_disk_too():
    probe = attempt("for n in range(3000): os.mknod(f'/tmp/{n}')")
    assert run_with(probe, {"limits": {"disk": "1M"}}).stdout == "ENOSPC\n"
    assert run_with(probe, {"limits": {"disk": "none"}}).stdout == "done\n"


@pytest.mark.parametrize(("limit", "started"), [(5, 4), ("none", 80)])
def test_threads_count_as_processes(limit, started):
    source = """
        import threading, time
        try:
            for _ in range(80): threading.Thread(target=time.sleep, args=[50], daemon=True).start()
        except RuntimeError: pass
        print(threading.active_count() - 1)
    """
    assert run_with(source, {"limits": {"processes": limit}}).stdout == f"{started}\n"


def test_the_open_file_limit_cannot_be_raised(box):
    assert printed(box, "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE))") == "(256, 256)"


@pytest.mark.parametrize(("size", "truncated"), [(1000, False), (1001, True)])
def test_output_is_cut_only_past_its_limit(size, truncated):
    result = run_with(f"import os; os.write(2, b'x' * {size}); print('end')", {"limits": {"output": 1000}})
    assert (result.stdout, result.stderr, result.truncated) == ("end\n", "x" * 1000, truncated)


def test_thread_pools_follow_the_limits():
    source = "import os; print(os.cpu_count(), os.environ['OPENBLAS_NUM_THREADS'], open('/proc/meminfo').read().split()[1])"
    assert run_with(source, {"limits": {"cpus": 1, "memory": "64M"}}).stdout == "1 1 65536\n"


@pytest.mark.cgroups
def test_disk_io_slows_reads():
    folder = "/mnt" if IS_EMULATED else "/var/tmp"
    source = """
        import mmap, os
        file, block = os.open("/f", os.O_DIRECT), mmap.mmap(-1, 1 << 18)
        while os.readv(file, [block]): pass
    """
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.write(os.urandom(3 << 20))
        file.flush()
        os.fsync(file.fileno())
        result = run_with(
            source, {"limits": {"disk_io": "1MiB/s", "timeout": PATIENCE}}, read=[f"{file.name}:/f"]
        )
    assert result.check().usage.wall_seconds > 2  # A limit's floor, which no load can break.


def test_a_named_cgroup_that_cannot_be_used_is_an_error(tmp_path):
    with pytest.raises(agentbox.HostError, match="delegated"):
        agentbox.Sandbox(agentbox.Policy(limits={"cgroup": tmp_path}))
    assert not list(Path(tmp_path).iterdir())


HOLDERS = {
    "memory files": "os.write(os.memfd_create('m'), bytes(8 << 20))",
    "mapped memory files": """
        file = os.memfd_create('m'); os.ftruncate(file, 8 << 20)
        libc.mmap.restype = ctypes.c_void_p
        ctypes.memset(libc.mmap(None, 8 << 20, 3, mmap.MAP_SHARED, file, 0), 1, 8 << 20); os.close(file)""",
    "shared mappings": "kept.append(mmap.mmap(-1, 8 << 20)); kept[-1].write(bytes(8 << 20))",
    "segments": """
        libc.shmat.restype = ctypes.c_void_p
        place = libc.shmat(libc.shmget(0, 8 << 20, 0o600), None, 0)
        ctypes.memset(place, 1, 8 << 20); libc.shmdt(ctypes.c_void_p(place))""",
    "pipes": """
        for _ in range(8):
            end = os.pipe()[1]; fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(end, bytes(1 << 20))""",
    "sockets": "fill(socket.socketpair)",
    "sockets whose sender has closed": "fill(socket.socketpair, close=True)",
    "connections": "fill(lambda: (socket.create_connection(server.getsockname()), server.accept()[0]))",
}

HOLDS = """
import ctypes, fcntl, mmap, os, socket, time
libc, kept, server = ctypes.CDLL(None), [], socket.create_server(("127.0.0.1", 0))

def fill(connect, close=False):
    sent = 0
    for _ in range(200):
        sender, receiver = connect()
        kept.extend([sender, receiver]); sender.setblocking(False)
        try:
            while sent < 8 << 20: sent += sender.send(bytes(1 << 16))
        except BlockingIOError: pass
        if close: sender.close()
        if sent >= 8 << 20: return
    raise SystemExit("refused")

for _ in range({rounds}):
{holder}
time.sleep({seconds})
"""


@pytest.mark.parametrize("holder", HOLDERS)
def test_memory_that_the_kernel_holds_for_a_program_counts(holder):
    """Each round takes 8 MiB. A cgroup may refuse a buffer instead of killing for it."""
    limits = {"memory": "40MiB", "open_files": 2048}
    step = textwrap.indent(textwrap.dedent(HOLDERS[holder]), "    ")
    few = run_with(HOLDS.format(rounds=1, holder=step, seconds=0.2), {"limits": limits})
    assert few.ok, few.stderr
    if few.enforced.limits != "rlimit" and holder == "connections":
        return  # Each connection is always allowed one small buffer.
    many = run_with(HOLDS.format(rounds=7, holder=step, seconds=5), {"limits": limits})
    assert many.outcome == "out_of_memory", many.stderr


def test_given_input_takes_none_of_the_cells_memory_or_disk():
    source = (
        "import os, time\nwhile os.read(0, 1 << 16): pass\ntime.sleep(0.1); print(os.fstat(0).st_size >> 20)"
    )
    result = run_with(source, {"limits": {"memory": "32MiB", "disk": "1MiB"}}, input=bytes(48 << 20))
    assert result.stdout == "48\n"
