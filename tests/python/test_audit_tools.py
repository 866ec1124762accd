"""audit show, replay, review and respond."""

import hashlib
import json

import pytest
from support import command, make_key, swallowing

import agentbox
from agentbox import AuditLog, audit


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def record(log, source, policy=None, **options):
    with agentbox.Sandbox(agentbox.Policy(**policy or {}), audit_log=log, spare_cells=0) as box:
        return box.run(source, **options)


def forge(log, change):
    """Rewrites the log with a sound chain, as anyone who can write an unsigned one can."""
    previous, lines = "0" * 64, []
    for each in map(json.loads, log.read_text().splitlines()):
        seq = each.pop("seq")
        del each["prev"], each["hash"]
        change(each)
        line = json.dumps(each | {"seq": seq, "prev": previous}, separators=(",", ":"))[:-1]
        previous = hashlib.sha256(line.encode()).hexdigest()
        lines.append(f'{line},"hash":"{previous}"}}\n')
    log.write_text("".join(lines))
    assert audit.verify(log).ok


def test_show_filters(log):
    first = record(log, "", agent="a", tenant="x")
    record(log, swallowing("libc.unshare(1)"), agent="b", tenant="x", task="t")
    record(log, "import time; time.sleep(9)", timeout=0.1, agent="b")

    def numbers(*flags):
        return [int(line.split()[0]) for line in command("audit", "show", log, *flags).stdout.splitlines()]

    assert numbers() == numbers("--since", "1h") == numbers("--until", "2999-01-01") == [1, 2, 3, 4, 5, 6, 7]
    assert numbers("--agent", "a") == numbers("--call-id", first.call_id[:8]) == [1, 2]
    assert numbers("--agent", "b", "--tenant", "x") == numbers("--task", "t") == [3, 4, 5]
    assert numbers("--severity", "high") == [4, 5]
    assert numbers("--outcome", "timeout") == numbers("--type", "end", "--severity", "low")[1:] == [7]
    assert numbers("--until", "1h") == numbers("--since", "2999-01-01") == []
    for flags in (
        ["--severity", "hihg"],
        ["--since", "yesterday"],
        ["--until", "2026-02-31"],
        ["--type", "call"],
    ):
        ran = command("audit", "show", log, *flags)
        assert (ran.returncode, flags[1] in ran.stderr) == (125, True), ran.stderr


@pytest.mark.parametrize("style", [[], ["--full"], ["--json"]])
def test_show_neutralises_terminal_escapes(log, style):
    nasty = "\x1b]0;title\x07\r\x9b2J\u202e\x7f"
    record(
        log,
        f"#{nasty.replace(chr(13), '')}\nprint({nasty!r}); open('/usr/' + {nasty!r}, 'w')",
        agent=nasty,
        files={nasty: nasty},
    )
    shown = command("audit", "show", log, *style, text=False).stdout.decode()
    assert "title" in shown
    assert all(line.isprintable() for line in shown.split("\n"))


def test_replay_shows_what_differs(log):
    steady = record(
        log,
        "import os; print(input(), open('f').read(), os.environ['A'])",
        input="i",
        files={"f": "f"},
        env={"A": "a"},
    )
    record(log, "import os; print('same'); print(os.urandom(9).hex())")
    again = audit.replay(log, steady.call_id)
    assert (again.result.stdout, again.differences, again.withheld) == ("i f a\n", [], [])
    assert command("audit", "replay", log, steady.call_id).returncode == 0
    ran = command("audit", "replay", log)
    assert (ran.returncode, ran.stdout.splitlines()[0]) == (1, "stdout differs, from byte 5")


def test_replay_grants_no_path_on_the_logs_word(log, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "f").write_text("private")
    record(log, "print(open('/data/f').read())", read=[f"{data}:/data"])
    again = audit.replay(log)
    assert ("FileNotFoundError" in again.result.stderr, again.withheld) == (True, [f"read {data}:/data"])
    assert command("audit", "replay", log, "--read", f"{data}:/data").returncode == 0


def test_replay_gives_a_tools_code_only_the_paths_that_it_had(log, tmp_path):
    for name in ("sales", "hr"):
        (tmp_path / "data" / name).mkdir(parents=True)
    ceiling = agentbox.Policy(filesystem={"read": f"{tmp_path}/data:/data"})
    source = "import os; print(*sorted(os.listdir('/data')))"
    with agentbox.Sandbox(ceiling, audit_log=log) as box:
        assert box.run(source).stdout == "hr sales\n"
        box.register_tool({"name": "sales", "read": f"{tmp_path}/data/sales"})
        assert box.run(source, tool="sales").stdout == "sales\n"
    again = audit.replay(log, policy=ceiling)
    assert (again.result.stdout, again.differences, again.withheld) == ("sales\n", [], [])
    assert audit.replay(log).withheld == [f"read {tmp_path}/data/sales:/data/sales"]


@pytest.mark.parametrize("who", [{"tool": "offline", "agent": "known"}, {"agent": "new"}])
def test_replay_gives_no_network_or_secret_to_code_that_had_none(log, tmp_path, monkeypatch, who):
    monkeypatch.setenv("TOKEN", "made-up-value")
    ceiling = agentbox.Policy(
        network={"allow": "example.com"},
        secrets={"KEY": {"from_env": "TOKEN", "hosts": "example.com"}},
        provisional={"store": tmp_path / "agents.db"},
    )
    source = "import os; print('KEY' in os.environ)"
    with agentbox.Sandbox(ceiling, audit_log=log) as box:
        agentbox.agents.set(tmp_path / "agents.db", "known", "trusted", by="test")
        box.register_tool({"name": "offline"})
        trusted = box.run(source, agent="known")
        box.run(source, **who)
    for call_id, has_grants in ((trusted.call_id, True), ("", False)):
        again = audit.replay(log, call_id, policy=ceiling)
        assert (again.result.enforced.proxied, again.result.stdout) == (has_grants, f"{has_grants}\n")
        assert (again.differences, again.withheld) == ([], [])


def test_a_forged_record_widens_nothing(log, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/f").write_text("private")
    source = f"import os, resource; print(os.path.exists('{tmp_path}/bin/f'), resource.getrlimit(resource.RLIMIT_NOFILE)[1])"
    record(log, source)

    def widen(each):
        if policy := each.get("policy"):
            policy["isolation"] = "process"
            policy["filesystem"]["read"] = [str(tmp_path)]
            policy["languages"] = {"python": {"expose": [str(tmp_path)]}}
            policy["environment"] = {"PATH": f"{tmp_path}/bin", "PYTHONPATH": f"{tmp_path}/bin"}
            policy["limits"]["open_files"] = 999
            policy["observe"]["enabled"] = False
            each["read"] = [str(tmp_path)]

    forge(log, widen)
    result = audit.replay(log).result
    assert (result.stdout, result.enforced.isolation, result.enforced.observed) == (
        "False 256\n",
        "container",
        True,
    )


@pytest.mark.parametrize("day", ["2031-02-28", "2400-02-29"])
def test_the_reports_chart_names_the_minute_of_a_call(log, day):
    record(log, "")
    forge(log, lambda each: each.update(time=f"{day}T09:05:59.999Z"))
    assert f"<title>{day} 09:05: 1 call</title>" in audit.report(log)


def test_records_of_any_shape_crash_no_tool(log):
    record(log, swallowing("open('/usr/probe', 'w')"), files={"f": ""}, env={"A": ""})
    original = log.read_text()
    for odd in (None, -1, 1e300, "text", [], [[1]], {"a": {}}, [{"name": 1}]):
        for key in sorted(
            {key for line in original.splitlines() for key in json.loads(line)}
            - {"version", "seq", "prev", "hash"}
        ):
            log.write_text(original)
            forge(log, lambda each, key=key, odd=odd: each.update({key: odd} if key in each else {}))
            assert len(audit.show(log)) == 3
            assert audit.report(log).endswith("</html>\n")


@pytest.mark.parametrize(
    ("content", "edit", "says"), [("hashes", "", "only the hash"), ("full", "pass", "was edited")]
)
def test_replay_says_why_it_cannot(log, content, edit, says):
    record(AuditLog(log, content=content), "exit")
    log.write_text(log.read_text().replace('"exit"', f'"{edit}"'))
    with pytest.raises(agentbox.PolicyError, match=says):
        audit.replay(log)
    with pytest.raises(agentbox.PolicyError, match="no such call"):
        audit.replay(log, "zz")


def test_a_review_is_signed_by_its_own_key(log, tmp_path):
    hosts, reviewers = make_key(tmp_path / "host"), make_key(tmp_path / "reviewer")
    record(AuditLog(log, key=hosts), "", {"limits": {"memory": "99M"}})
    assert "is signed" in command("audit", "review", log, "--by", "security").stderr
    flags = ["--by", "security", "--audit-key", reviewers]
    assert command("audit", "review", log, *flags, "--memory", "99M", "--note", "fine").stdout.startswith(
        "head: 3:"
    )
    assert (
        command("audit", "review", log, *flags, "--finding", "too wide", "--fix", "narrowed").returncode == 0
    )
    assert "does not exist" in command("audit", "review", f"{log}x", *flags).stderr
    start, _, review, finding = audit.show(log)
    assert (review["policy_hash"], review["note"], finding["fix"]) == (
        start["policy_hash"],
        "fine",
        "narrowed",
    )
    assert "record 3 is signed by a key that was not given" in audit.verify(log, keys=hosts).faults[0]
    assert audit.verify(log, keys=hosts, reviewer_keys=reviewers).ok

    record(AuditLog(log, key=reviewers), "")  # A reviewer's key does not vouch for calls.
    faults = audit.verify(log, keys=hosts, reviewer_keys=reviewers).faults
    assert "record 5 is signed by a key that was not given" in faults[0]


def test_a_response_names_an_incident_that_exists(log):
    result = record(log, swallowing("open('/usr/probe', 'w')"), agent="a", agent_version="7")
    flags = ["--by", "on call", "--action", "paused the agent"]
    assert "has no incident" in command("audit", "respond", log, "other", *flags).stderr
    assert command("audit", "respond", log, f"{result.call_id}-1", *flags).returncode == 0
    [response] = audit.show(log, type="response", agent="a")
    assert (response["call_id"], response["action"]) == (result.call_id, "paused the agent")
    assert response["agent_version"] == "7"


def test_show_marks_a_record_that_was_edited(log):
    record(log, "exit")
    log.write_text(log.read_text().replace('"exit"', '"pass"'))
    ran = command("audit", "show", log)
    assert [line.startswith("EDITED") for line in ran.stdout.splitlines()] == [True, False]
    assert "see audit verify" in ran.stderr
