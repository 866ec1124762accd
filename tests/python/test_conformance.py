"""One suite for every level that has a root, against its real engine. A microVM is emulated."""

import json
import signal
import socket
import subprocess
import sys
import time

import pytest
from cases import CASES, check_case
from servers import TAP, program_of
from support import PATIENCE, alarms, at_level, attempt, eventually, printed, swallowing

import agentbox
from agentbox import PolicyError

LEVELS = ["container", "gvisor", "microvm", "wasm"]
SLOW_MICROVM = pytest.param("microvm", marks=pytest.mark.slowest)
WITH_SESSIONS = ["container", "gvisor", SLOW_MICROVM]

# The cases that ask for what a level declares that it cannot do, by docs/reference/isolation.md.
BEYOND_GVISOR = {
    "a read of a sensitive path",
    "the process limit is a failed fork",
    "no capabilities, no new privileges, a filter in force",  # Its /proc lacks a field; verify asks by prctl.
}
# The rest need another language, a process, a thread, a socket, a device, /proc or a native module.
WITHIN_WASI = {
    "a write outside the workspace",
    "a host file is not there",
    "a connection to a name",
    "input is UTF-8",
    "no input means end of file",
    "a module beside the program, and no bytecode comes back",
    "a traceback shows the source line",
    "a timeout keeps what was printed",
    "out of memory",
    "a huge static array is out of memory, not a crash",
    "a compile error",
}
IN_EVERY_RUN = {"a write outside the workspace"}


def sandbox(level, options=None, **keys):
    return agentbox.Sandbox(at_level(level, **keys), spare_cells=0, **options or {})


def cases_at_levels():
    for level in LEVELS[1:]:
        for each in CASES:
            [case] = each.values
            is_slow = level == "microvm" and case["name"] not in IN_EVERY_RUN
            is_slow |= level == "gvisor" and (
                case.get("language") in ("go", "java", "cpp") or "flood" in case["name"]
            )
            if {"gvisor": case["name"] not in BEYOND_GVISOR, "wasm": case["name"] in WITHIN_WASI}.get(
                level, True
            ):
                yield pytest.param(
                    level, case, id=f"{level}: {each.id}", marks=[pytest.mark.slowest] * is_slow
                )


@pytest.mark.parametrize(("level", "case"), list(cases_at_levels()))
def test_a_shared_case(level, case, out_of_reach):
    policy = at_level(level, **case.get("policy", {}))
    if level == "microvm":  # Under emulation Python takes seconds to start, and a compiler minutes.
        policy.limits.timeout = min(20 * policy.limits.timeout, 900)
        if "matplotlib" in case.get("needs", []):  # It remarks on a font cache that takes five seconds.
            case = {key: value for key, value in case.items() if key != "stderr"}
    check_case(case, out_of_reach, policy)


@pytest.mark.parametrize("level", [pytest.param("gvisor", marks=pytest.mark.slowest), SLOW_MICROVM, "wasm"])
def test_verify(level):
    found = agentbox.verify(at_level(level))
    assert found.ok and found.enforced.isolation == level, str(found)
    assert (
        sum(probe.status == "passed" for probe in found.probes)
        >= {"gvisor": 95, "microvm": 100, "wasm": 55}[level]
    )
    engines = [each.version.split()[0] for each in found.components if each.name in ("runsc", "qemu")]
    assert engines == {"gvisor": ["runsc"], "microvm": ["QEMU"], "wasm": []}[level]


@pytest.mark.parametrize("level", WITH_SESSIONS)
def test_proc_is_read_only(level):
    source = "import os; os.close(os.open('/proc/self/oom_score_adj', os.O_WRONLY))"
    subprocess.run([sys.executable, "-c", source], check=True)
    with sandbox(level) as box:
        assert "Read-only file system" in box.run(source).stderr


@pytest.mark.parametrize("level", LEVELS)
def test_a_call_and_its_record(level, tmp_path):
    data = tmp_path / "data"
    data.mkdir(0o700)
    (data / "a.txt").write_text("from the host")
    (data / ".env").write_text("hidden")
    source = """if 1:
        import os, sys
        print(os.listdir("/data"), open("/data/a.txt").read(), os.environ["NAME"], os.getcwd())
        open("out.bin", "wb").write(open("in.bin", "rb").read() + sys.stdin.buffer.read())
        try: open("/data/a.txt", "w")
        except OSError: print("read-only", file=sys.stderr)
        sys.exit(7)
    """
    blob = bytes(range(256)) * 8192
    keys = {"filesystem": {"read": f"{data}:/data", "hide": ".env"}}
    with sandbox(level, {"audit_log": tmp_path / "log"}, **keys) as box:
        result = box.run(source, files={"in.bin": blob}, input=blob, env={"NAME": "é"})
    assert (result.exit_code, result.stdout, result.stderr) == (
        7,
        "['a.txt'] from the host é /workspace\n",
        "read-only\n",
    )
    assert result.files == {"out.bin": 2 * blob}
    assert (data / "a.txt").read_text() == "from the host"
    assert alarms(result) == [("write", "/data/a.txt", "high")] * result.enforced.observed
    assert result.usage.cpu_seconds > 0 and result.usage.peak_memory_bytes > len(blob)
    recorded = json.loads((tmp_path / "log").read_text().splitlines()[-1])["enforced"]
    assert recorded == vars(result.enforced)
    assert (recorded["isolation"], recorded["accelerator"]) == (level, "emulated" * (level == "microvm"))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("key", ["memory", "cpu_time"])
def test_a_limit_ends_a_call(level, key):
    value, source = {
        "memory": ("128MiB", "print(len([b'x' * n for n in [1 << 20] * 400]))"),
        "cpu_time": ("1s", "while 1: pass"),
    }[key]
    with sandbox(level, limits={key: value, "timeout": "5m"}) as box:
        result = box.run(source)
    assert result.outcome == {"memory": "out_of_memory", "cpu_time": "cpu_limit"}[key], result
    assert f"limits.{key}" in [each.target for each in result.violations]


@pytest.mark.parametrize("level", WITH_SESSIONS)
def test_a_session(level):
    with sandbox(level) as box, box.session() as session:
        session.run("x = 41").check()
        assert session.run("while True: pass", timeout="1s").outcome == "timeout"
        assert session.run("x + 1").value == "42"
        assert session.run("display(1)\n!echo a\ndisplay(2)\nprint('b')").for_model() == "1\na\n2\nb"
        blob = bytes(range(256)) * 20_000
        session.write_file("a/b.bin", blob)
        assert session.read_file("a/b.bin") == blob
        assert session.exec(["sh", "-c", "echo hi >c.txt"]).files == {"c.txt": b"hi\n"}
        assert session.exec(["sh", "-c", "ls c.txt; stat -c %s c.txt"]).stdout == "c.txt\n3\n"

        session.shell("cd a; kept=1").check()
        mark = session.checkpoint()
        assert session.shell("rm b.bin; cd ..; kept=2; sleep 500", timeout="5s").outcome == "timeout"
        assert session.run("x = 0").ok and session.shell("echo $kept").stdout == "2\n"
        session.rollback(mark)
        assert session.run("x").value == "41" and session.read_file("a/b.bin") == blob
        with session.branch() as branch:
            assert (branch.shell("echo $kept; ls").stdout, branch.run("x").value) == ("1\nb.bin\n", "41")

        unread = session.spawn(["head", "-c", "20000000", "/dev/zero"])  # It must hold up no other step.
        assert session.exec(["sh", "-c", "setsid sleep 500 & sleep 500"], timeout="2s").outcome == "timeout"
        running = session.exec(["sh", "-c", "cat /proc/[0-9]*/comm"]).stdout
        assert "sh" in running.split() and "sleep" not in running
        unread.signal(signal.SIGTERM)
        assert session.exec(["tty"], terminal=True).stdout.startswith("/dev/pts/")

        session.run("import socket; server = socket.create_server(('127.0.0.1', 8000))").check()
        with socket.create_connection(("127.0.0.1", session.forward(8000)), PATIENCE) as client:
            client.sendall(b"there")
            session.run("c = server.accept()[0]; c.send(c.recv(5) + b' and back'); c.close()").check()
            assert client.makefile().read() == "there and back"
    with sandbox(level) as box:
        assert box.exec(["ls", "-A"]).check().stdout == ""


@pytest.mark.parametrize("level", WITH_SESSIONS)
def test_egress_and_secrets(level, world, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "real-value-0123456789")
    monkeypatch.setenv("HOST_FILE", "in-a-file-0123456789")
    secrets = {
        "KEY": {"from_env": "HOST_KEY", "hosts": ["api.test"]},
        "FILE": {"from_env": "HOST_FILE", "file": True, "ttl": "1h"},
    }
    source = f"""
        ask("https://api.test:{TAP}/a", "POST", bytes(2_000_000), {{"Authorization": os.environ["KEY"]}})
        ask("https://other.test:{TAP}/b")
        print(len(open("/config/FILE").read()))
    """
    keys = {"isolation": level, "microvm": {"accelerator": "emulated"}, "secrets": secrets}
    with world.sandbox(f"api.test:{TAP}", **keys) as box:
        result = box.run(program_of(source)).check()
    assert result.stdout.split() == ["200", "403", "20"]
    assert b"Authorization: real-value-0123456789\r\n" in world.received
    assert [(each.host, each.allowed) for each in result.requests] == [
        ("api.test", True),
        ("other.test", False),
    ]
    assert alarms(result) and all("other.test" in target for _, target, _ in alarms(result))


@pytest.mark.parametrize("level", ["gvisor", SLOW_MICROVM])
def test_a_secrets_file_expires(level, monkeypatch):
    monkeypatch.setenv("HOST_FILE", "in-a-file-0123456789")
    seconds = 25 if level == "microvm" else 3
    secrets = {"FILE": {"from_env": "HOST_FILE", "file": True, "ttl": seconds}}
    with sandbox(level, secrets=secrets) as box, box.session() as session:
        assert session.exec(["test", "-s", "/config/FILE"]).ok
        eventually(lambda: time.sleep(0.5) or session.exec(["test", "-s", "/config/FILE"]).exit_code == 1)


@pytest.mark.parametrize("level", ["container", SLOW_MICROVM, "wasm"])
def test_an_overlay(level, tmp_path):
    (tmp_path / "kept").write_text("a\n")
    (tmp_path / "gone").write_text("")
    with sandbox(level) as box:
        source = "import os; os.remove('gone'); open('kept', 'a').write('b')"
        changes = box.run(source, overlay=tmp_path).check().changes
    assert (changes.modified, changes.deleted, (tmp_path / "kept").read_text()) == (["kept"], ["gone"], "a\n")


@pytest.mark.slowest
def test_the_strict_preset_holds_in_a_microvm():
    with sandbox("microvm", preset="strict", scan={"mode": "off"}) as box:
        result = box.run(attempt("os.execv('/bin/true', ['true'])") + swallowing("libc.unshare(0)"))
    assert (result.stdout, result.outcome, result.enforced.landlock > 0) == ("EACCES\n", "stopped", True)


@pytest.mark.parametrize("level", ["gvisor", SLOW_MICROVM])
def test_the_kernel_is_not_the_hosts(level, box):
    source = "import os, time; print(os.uname().release, round(time.time() / 3600), os.urandom(8).hex())"
    host = printed(box, source).split()
    with sandbox(level) as guests:
        one, other = (printed(guests, source).split() for _ in range(2))
    assert one[0] != host[0] and abs(int(one[1]) - int(host[1])) <= 1 and one[2] != other[2]


@pytest.mark.parametrize(
    ("level", "keys", "name"),
    [
        ("gvisor", {"observe": {"reads": True}}, "observe.reads"),
        ("gvisor", {"observe": {"stop_on": "high"}}, "observe.stop_on"),
        ("gvisor", {"filesystem": {"execute": "runtime"}}, "filesystem.execute"),
        ("microvm", {"limits": {"memory": None}}, "limits.memory"),
        ("wasm", {"observe": {"reads": True}}, "observe.reads"),
        ("wasm", {"network": {"allow": "api.test"}}, "network.allow"),
        ("wasm", {"secrets": {"A": {"from_env": "PATH", "file": True}}}, "secrets"),
        ("wasm", {"languages": {"ruby": {"file": "a.rb", "run": ["ruby"]}}}, "languages"),
        ("wasm", {"filesystem": {"read": __file__}}, "filesystem.read"),
        ("wasm", {"filesystem": {"image": __file__}}, "filesystem.image"),
        ("process", {"filesystem": {"image": __file__}}, "filesystem.image"),
    ],
)
def test_a_policy_that_asks_for_more_is_refused_by_name(level, keys, name):
    with pytest.raises(PolicyError, match=f'^{name}: isolation = "{level}"'):
        sandbox(level, **keys)


def test_a_call_that_asks_for_more_is_refused_by_name(tmp_path):
    with sandbox("gvisor") as gvisor, sandbox("wasm") as wasm:
        for name, start in [
            ("overlay", lambda: gvisor.run("", overlay=tmp_path)),
            ("overlay", lambda: gvisor.session(overlay=tmp_path)),
            ("session", wasm.session),
            ("argv", lambda: wasm.exec(["true"])),
            ("language", lambda: wasm.run("", language="bash")),
            ("preload", lambda: sandbox("gvisor", {"preload": ["json"]})),
        ]:
            with pytest.raises(PolicyError, match=f"^{name}: "):
                start()
