"""Writing the audit log, and checking it."""

import fcntl
import hashlib
import json
import os
import random
import shutil
import signal
import stat
import subprocess

import pytest
from support import (
    COMMAND,
    PATIENCE,
    REPOSITORY,
    Sleeper,
    command,
    eventually,
    make_key,
    python_command,
    swallowing,
    unconfined,
)

import agentbox
from agentbox import AuditLog, audit


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def record_calls(log, count=3):
    with agentbox.Sandbox(audit_log=log) as box:
        return [box.run(f"print({number})") for number in range(count)]


def test_a_call_is_recorded_whole(log):
    source = (
        swallowing("open('/usr/probe', 'w')")
        + "print(input()); os.write(2, b'\\xff'); open('made', 'w').write('m')"
    )
    with agentbox.Sandbox(agentbox.Policy(limits={"memory": "99M"}), audit_log=log) as box:
        result = box.run(
            source, input="in", files={"f": "given"}, env={"A": "b"}, agent="a", tenant="b", task="c"
        )
    start, incident, end = records = [json.loads(line) for line in log.read_text().splitlines()]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert [
        (r["version"], r["seq"], r["type"], r["call_id"], r["agent"], r["tenant"], r["task"]) for r in records
    ] == [
        (1, number, kind, result.call_id, *"abc")
        for number, kind in enumerate(["start", "incident", "end"], 1)
    ]
    assert [blob["text"] for blob in (start["source"], start["input"], *start["files"], *start["env"])] == [
        source,
        "in",
        "given",
        "b",
    ]
    assert start["policy"]["limits"]["memory"] == 99 << 20
    assert (end["outcome"], end["stdout"]["text"], end["stderr"]["base64"], end["files"][0]["name"]) == (
        "exited",
        "in\n",
        "/w==",
        "made",
    )
    assert (end["enforced"], end["usage"]) == (vars(result.enforced), vars(result.usage))
    assert end["violations"] == [incident["violation"]] == [vars(result.violations[0])]


def test_the_format_can_be_checked_from_its_description_alone(log, tmp_path):
    record_calls(AuditLog(log, key=make_key(tmp_path / "key")), 1)
    previous = "0" * 64
    for line in log.read_bytes().splitlines():
        record = json.loads(line)
        assert (record["prev"], record["hash"]) == (
            previous,
            hashlib.sha256(line.rpartition(b',"hash":')[0]).hexdigest(),
        )
        previous = record["hash"]
        (tmp_path / "message").write_text(f"agentbox-audit-1:{previous}")
        (tmp_path / "signature").write_bytes(bytes.fromhex(record["signature"]))
        check = "openssl pkeyutl -verify -rawin -pubin -inkey key.pub -in message -sigfile signature"
        subprocess.run(check.split(), cwd=tmp_path, check=True, capture_output=True)
    assert audit.verify(log).head == f"2:{previous}"


def test_hashes_keep_content_out(log):
    policy = agentbox.Policy(environment={"P": "unspoken"})
    with agentbox.Sandbox(policy, audit_log=AuditLog(log, content="hashes")) as box:
        box.run(
            "print('unspoken'); open('o', 'w').write('unspoken')",
            input="unspoken",
            files={"f": "unspoken"},
            env={"A": "unspoken"},
        )
        box.exec(["echo", "unspoken"])
    assert "unspoken" not in log.read_text()
    assert audit.show(log)[1]["stdout"] == {"bytes": 9, "sha256": hashlib.sha256(b"unspoken\n").hexdigest()}


def test_the_commands_streams_are_recorded(log):
    assert (
        command("exec", "--audit-log", log, "--agent", "a", "--", "cat", stdin=None, input="piped").stdout
        == "piped"
    )
    [end] = audit.show(log, type="end", agent="a")
    assert end["more_input"]["text"] == end["stdout"]["text"] == "piped"


def test_a_batch_names_each_job(log):
    jobs = '{"source": "", "task": "own"}\n{"source": ""}\n'
    assert (
        command("batch", "-", "--audit-log", log, "--task", "shared", stdin=None, input=jobs).returncode == 0
    )
    assert [record["task"] for record in audit.show(log, type="start")] == ["own", "shared"]


def test_the_start_is_there_before_the_code_runs_and_survives_a_kill(log):
    with subprocess.Popen(
        [COMMAND, "run", "--audit-log", log, "-c", "print(); input()"], stdin=-1, stdout=-1
    ) as host:
        host.stdout.readline()
        host.kill()
    assert [record["type"] for record in audit.show(log)] == ["start"]
    assert "Calls with no end" in str(audit.verify(log))


def test_every_way_for_a_call_to_end_is_recorded(log):
    with agentbox.Sandbox(audit_log=log) as box:
        box.run("input", language="c")
        box.exec(["sleep", "9"], timeout=0.1)
        box.exec(["no-such-program"])
        with pytest.raises(agentbox.PolicyError, match="/no/such/folder"):
            box.run("", cwd="/no/such/folder")
        dropped = box.map(["import time; time.sleep(0.1)"] + ["import time; time.sleep(50)"] * 3, parallel=1)
        next(dropped)
        del dropped
    outcomes = [record["outcome"] for record in audit.show(log, type="end")]
    assert outcomes == ["compile_error", "timeout", "not_started", "error", "exited", *["cancelled"] * 3]


def test_processes_share_a_log_that_rotates(log):
    writer = f"""
        import agentbox, os
        box = agentbox.Sandbox(audit_log=agentbox.AuditLog("{log}", rotate_at="16K"))
        child = os.fork()
        assert all(result.ok for result in box.map(["pass"] * 25))
        assert not child or os.wait()[1] == 0
    """
    hosts = [subprocess.Popen(python_command(writer)) for _ in range(2)]
    assert [host.wait(PATIENCE) for host in hosts] == [0, 0]
    integrity = audit.verify(log)
    assert (integrity.faults, integrity.records) == ([], 200)
    parts = sorted(log.parent.glob("audit.jsonl.*"))
    assert len(parts) > 5
    assert {stat.S_IMODE(part.stat().st_mode) for part in parts} == {0o600}

    last = json.loads(parts[0].read_text().splitlines()[-1])
    parts[0].unlink()
    assert "missing" in audit.verify(log).faults[0]
    assert audit.verify(log, after=f"{last['seq']}:{last['hash']}").ok


@pytest.mark.parametrize("zeros", [0, 1, 100_000])
def test_a_record_cut_at_any_point_is_repaired(log, zeros):
    """After a power cut, a file may have zeros in place of its last bytes."""
    record_calls(log, 1)
    whole = log.read_bytes()
    first = whole.index(b"\n") + 1
    for size in [
        1,
        first - 1,
        first,
        first + 1,
        len(whole) - 2,
        len(whole) - 1,
        *random.Random(8).sample(range(len(whole)), 5),
    ]:
        log.write_bytes(whole[:size] + bytes(zeros))
        assert audit.verify(log).ok == (size >= first - (zeros == 0))  # Otherwise it has no record.
        record_calls(log, 1)
        assert audit.verify(log).ok
        assert not zeros or audit.show(log, type="repair")[0]["dropped_bytes"] >= zeros
        assert log.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, size) + 1])


@pytest.mark.parametrize("left", [b"", bytes(4096)], ids=["nothing", "zeros"])
def test_an_emptied_log_is_not_intact(log, left):
    record_calls(log, 1)
    log.write_bytes(left)
    ran = command("audit", "verify", log)
    assert (ran.returncode, "it was emptied" in ran.stdout) == (1, True)
    assert "it was emptied" in audit.report(log)
    record_calls(log, 1)
    assert audit.verify(log).ok


def test_nor_is_one_that_has_only_its_rotated_parts(log):
    record_calls(AuditLog(log, rotate_at="4K"), 4)
    assert audit.verify(log).ok
    for lose in (lambda: log.write_text(""), log.unlink):
        lose()
        assert audit.verify(log).faults == ["the file after the rotated parts was emptied or removed"]


def test_a_writer_that_is_killed_in_mid_write_leaves_a_log_that_goes_on(log):
    writer = f"""
        import agentbox, resource, signal
        box = agentbox.Sandbox(audit_log="{log}")
        box.run("")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        box.run("", input="x" * 100_000)
    """
    assert subprocess.run(python_command(writer), check=False).returncode == -signal.SIGXFSZ
    assert log.stat().st_size == 50_000
    record_calls(log, 1)
    assert [record["type"] for record in audit.show(log)] == ["start", "end", "repair", "start", "end"]
    assert audit.verify(log).ok


def test_a_call_that_cannot_be_recorded_is_refused(log):
    host = f"""
        import agentbox, resource
        box = agentbox.Sandbox(audit_log="{log}")
        for most in (100, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
            try: box.run("print('ran')", on_stdout=lambda text: print(text, end=""))
            except agentbox.HostError as error: print(str(error)[:26])
    """
    assert unconfined(host) == "cannot write the audit log\nran"
    integrity = audit.verify(log)
    assert (integrity.ok, integrity.records) == (True, 2)


def test_a_result_is_withheld_if_its_end_cannot_be_recorded(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    with (
        agentbox.Sandbox(audit_log=folder / "log") as box,
        pytest.raises(agentbox.HostError, match="withheld"),
    ):
        box.run("import time; print(); time.sleep(1)", on_stdout=lambda _: shutil.rmtree(folder))


def test_a_locked_log_delays_no_deadline(log):
    sleeper = Sleeper()

    def hold_the_lock(_text):
        with log.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            eventually(sleeper.pids)
            eventually(lambda: not sleeper.pids())

    with agentbox.Sandbox(audit_log=log) as box:
        script = f"echo; sleep 0.2; touch /usr/probe; {' '.join(sleeper.argv)}"
        assert box.run(script, language="bash", timeout=1, on_stdout=hold_the_lock).outcome == "timeout"


@pytest.mark.parametrize("content", ["notes\n", "notes", '{"a": 1}\n', "notes\0\0", "\0" * 500 + "film"])
def test_another_file_is_left_alone(log, content):
    log.write_text(content)
    log.chmod(0o644)
    with pytest.raises(agentbox.HostError, match="no audit log"):
        agentbox.Sandbox(audit_log=log)
    assert (log.read_text(), stat.S_IMODE(log.stat().st_mode)) == (content, 0o644)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ("", "empty"),
        ("/no/such/folder/log", "does not exist"),
        (os.devnull, "not a regular file"),
        (AuditLog("log", key=os.devnull), "not an Ed25519 private key"),
        (AuditLog("log", content="none"), "content"),
        (AuditLog("log", rotate_at="soon"), "rotate_at"),
    ],
)
def test_a_bad_log_is_refused(given, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(agentbox.Error, match=says):
        agentbox.Sandbox(audit_log=given)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("tamper", "says"),
    [
        (lambda lines: [line.replace("print(1)", "print(7)") for line in lines], "record 3 was edited"),
        (lambda lines: lines[:2] + lines[3:], "record 3 is missing"),
        (lambda lines: lines[2:], "records 1 to 2 are missing"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "record 2 is out of order"),
        (lambda lines: [*lines, lines[-1]], "repeated"),
        (lambda lines: [*lines[:2], "not JSON\n", *lines[2:]], "not a record"),
    ],
)
def test_verify_finds_tampering(log, tamper, says):
    record_calls(log)
    assert command("audit", "verify", log).returncode == 0
    log.write_text("".join(tamper(log.read_text().splitlines(keepends=True))))
    ran = command("audit", "verify", log)
    assert (ran.returncode, says in ran.stdout) == (1, True), ran.stdout


def test_no_byte_can_change_unnoticed(log, tmp_path):
    record_calls(AuditLog(log, key=make_key(tmp_path / "key")), 1)
    whole, head = log.read_bytes(), audit.verify(log).head
    assert audit.verify(log, head=head).ok
    chance = random.Random(9)
    for at in [*chance.sample(range(len(whole)), 300), *range(len(whole) - 250, len(whole))]:
        log.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :])
        assert not audit.verify(log, head=head).ok, at


def test_only_an_earlier_head_shows_that_the_end_was_cut(log):
    record_calls(log)
    head = command("audit", "verify", log).stdout.split("head: ")[1].split()[0]
    record_calls(log, 1)
    assert audit.verify(log, head=head).ok
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:4]))
    assert audit.verify(log).ok
    assert "cut short" in command("audit", "verify", log, "--head", head).stdout


def test_only_a_key_shows_that_the_log_was_rewritten(log, tmp_path):
    own, forgers = make_key(tmp_path / "own"), make_key(tmp_path / "forger")
    for key, fault in [(own, None), (forgers, "key that was not given"), (None, "not signed")]:
        log.unlink(missing_ok=True)
        record_calls(AuditLog(log, key=key), 1)
        assert audit.verify(log).ok
        faults = audit.verify(log, keys=own.with_suffix(".pub")).faults
        assert fault in faults[0] if fault else not faults


def test_a_log_of_format_1_opens(log):
    shutil.copy(REPOSITORY / "tests/formats/audit-1.jsonl", log)
    assert audit.verify(log, keys=REPOSITORY / "tests/formats/audit-1.pub").ok
    assert [record["type"] for record in audit.show(log)] == [
        "start",
        "incident",
        "end",
        "response",
        "review",
        "finding",
    ]
    assert not audit.replay(log).differences
    record_calls(AuditLog(log, key=make_key(log.parent / "key")), 1)
    assert audit.verify(log).records == 8


def test_a_signed_log_takes_no_unsigned_call(log, tmp_path):
    record_calls(AuditLog(log, key=make_key(tmp_path / "key")), 1)
    with pytest.raises(agentbox.PolicyError, match="is signed; give its key"):
        record_calls(log)


def test_no_input_may_hold_the_key(log, tmp_path):
    signed = AuditLog(log, key=make_key(tmp_path / "key"))
    with agentbox.Sandbox(audit_log=signed) as box, pytest.raises(agentbox.PolicyError, match="log's key"):
        box.run("", read=f"{tmp_path}:/data")
