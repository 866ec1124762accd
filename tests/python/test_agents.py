"""Provisional agents and their store."""

import contextlib
import json
import sqlite3
import stat
import subprocess
import time

import pytest
from servers import TAP, program_of
from support import PATIENCE, command, eventually, python_command, swallowing

import agentbox
from agentbox import HostError, Policy, PolicyError, agents, audit

HIGH = swallowing("open('/usr/x', 'w')")
CRITICAL = swallowing("libc.unshare(0)")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "agents.db"


def sandbox(store, options=None, keys=None, **rules):
    policy = Policy(provisional={"store": store, "promote_after": 2} | rules, **keys or {})
    return agentbox.Sandbox(policy, spare_cells=0, **options or {})


def state(store):
    return [(str(each.standing), each.clean_calls, each.refusals) for each in agents.list(store)]


@pytest.mark.guest
def test_standing_follows_conduct_and_every_change_is_audited(store, tmp_path):
    log = tmp_path / "log"
    with sandbox(store, {"audit_log": log}) as box:
        for source, after in [
            ("", ("provisional", 1, 0)),
            (HIGH, ("provisional", 0, 1)),
            ("exit(1)", ("provisional", 0, 1)),
            ("", ("provisional", 1, 1)),
            ("", ("trusted", 2, 1)),
            (HIGH, ("provisional", 0, 2)),
            (CRITICAL, ("quarantined", 0, 3)),
        ]:
            box.run(source, agent="a")
            assert state(store) == [after]
        refused = box.run("print('ran')", agent="a")
        assert (refused.outcome, refused.stdout, "quarantined" in refused.stderr) == ("blocked", "", True)
        with pytest.raises(PolicyError, match="quarantined"):
            box.session(agent="a")
        agents.set(store, "a", "trusted", by="operator", reason="a false alarm", audit_log=log)
        assert (box.run("", agent="a").ok, state(store)) == (True, [("trusted", 0, 0)])
    changes = ["provisional", "trusted", "provisional", "quarantined", "trusted"]
    assert [each.standing for each in agents.history(store)] == changes
    assert [each["standing"] for each in audit.show(log, type="standing")] == changes
    assert audit.verify(log).ok and stat.S_IMODE(store.stat().st_mode) == 0o600
    assert "6 calls came from a provisional agent" in audit.report(log, box.policy)
    assert "not declared to this report" not in audit.report(log, box.policy)


def test_a_provisional_agent_has_less_and_is_watched(store, world, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "real-value")
    api = f"api.test:{TAP}"
    source = program_of(f"print('KEY' in os.environ); ask('https://{api}'); open('/etc/shadow')")
    secrets = {"KEY": {"from_env": "HOST_KEY", "hosts": "api.test"}}
    with world.sandbox(api, secrets=secrets, provisional={"store": store, "timeout": "2s"}) as box:
        agents.set(store, "known", "trusted", by="operator", agent_version="1")
        trusted = box.run(source, agent="known", agent_version="1")
        assert (trusted.stdout, [each for each in trusted.violations if each.kind == "read"]) == (
            "True\n200\n",
            [],
        )
        for names in (
            {"agent": "new"},
            {"agent": "known", "agent_version": "2"},
            {"agent": "known", "agent_version": "1", "tenant": "t"},
        ):
            result = box.run(source, **names)
            assert result.stdout == "False\nfailed\n"
            assert "/etc/shadow" in [each.target for each in result.violations]
        assert box.run("__import__('time').sleep(20)", agent="new", timeout="1h").outcome == "timeout"
        with pytest.raises(PolicyError, match="must name one"):
            box.run("")


def test_every_agent_has_a_budget(store):
    with sandbox(store, keys={"scan": {"mode": "block"}}, budget=5) as box:
        agents.set(store, "a", "trusted", by="operator")
        assert box.run("import requests", agent="a").outcome == "blocked"
        assert state(store) == [("trusted", 0, 1)]
        retries = "for _ in range(2):\n try: open('/usr/x', 'w')\n except OSError: pass"
        box.run(retries, agent="a")
        assert state(store) == [("provisional", 0, 3)]
        box.run(retries, agent="a")
    assert state(store) == [("quarantined", 0, 5)]
    assert "budget" in agents.history(store)[-1].reason


def test_only_a_person_promotes_if_the_policy_says_so(store):
    with sandbox(store, promote_after=None) as box, box.session(agent="a") as session:
        for _ in range(25):
            session.run("")
            session.write_file("f", "")  # It is not the agent's code.
    assert state(store) == [("provisional", 25, 0)]


def test_a_call_that_goes_on_does_not_put_off_its_quarantine(store):
    with sandbox(store) as box:
        agents.set(store, "a", "trusted", by="operator")
        with box.session(agent="a") as session:
            session.write_file("f", "kept")
            background = session.spawn(python_command(CRITICAL + "time.sleep(600)"))
            eventually(lambda: state(store)[0][0] == "quarantined")
            assert background.poll() is None
            assert session.run("").outcome == box.run("", agent="a").outcome == "blocked"
            assert session.read_file("f") == b"kept"
            with pytest.raises(PolicyError, match="a step cannot name another"):
                session.run("", agent="b")


def test_a_demoted_agent_loses_its_open_session_and_its_network(store, world):
    api = f"api.test:{TAP}"
    asker = python_command(program_of(f"while input(): ask('https://{api}')"))
    with world.sandbox(api, provisional={"store": store}) as box:
        agents.set(store, "a", "trusted", by="operator")
        with box.session(agent="a") as session:
            background = session.spawn(asker, env={"PYTHONUNBUFFERED": "1"})
            background.write("go\n")
            assert background.readline(timeout=PATIENCE) == b"200\n"
            agents.set(store, "a", "provisional", by="operator")
            assert "demoted" in session.run("").stderr
            background.write("go\n")
            assert background.readline(timeout=PATIENCE) != b"200\n"


def calling(store, calls):
    policy = f"agentbox.Policy(provisional={{'store': {str(store)!r}, 'promote_after': None}})"
    return python_command(
        f"import agentbox\nbox = agentbox.Sandbox({policy})\n"
        f"for _ in box.map(agentbox.Job(argv=['true'], agent='a') for _ in range({calls})): print(flush=True)"
    )


def test_processes_lose_no_count(store):
    processes = [subprocess.Popen(calling(store, 30), stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [each.wait(4 * PATIENCE) for each in processes] == [0] * 4
    assert (state(store), len(agents.history(store))) == ([("provisional", 120, 0)], 1)


def test_a_crash_loses_nothing_that_was_answered(store):
    answered = 0
    for delay in range(8):
        with subprocess.Popen(calling(store, 10_000), stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(delay * 0.003)
            process.kill()
            answered += 1 + len(process.stdout.readlines())
        assert agents.list(store)[0].clean_calls >= answered
    with contextlib.closing(sqlite3.connect(store)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_store_that_cannot_be_used_refuses_calls(store):
    with sandbox(store) as box:
        store.unlink()
        with pytest.raises(HostError, match="store of agents"):
            box.run("", agent="a")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("CREATE TABLE mine (a)", "not a store"),
        ("PRAGMA user_version = 2", "later agentbox"),
        (None, "not a database"),
    ],
)
def test_another_file_is_refused_and_left_alone(store, statement, words):
    if statement is None:
        store.write_text("some notes\n" * 100)
    else:
        if "version" in statement:
            sandbox(store).close()
        with contextlib.closing(sqlite3.connect(store)) as database:
            database.execute(statement)
    before = store.read_bytes()
    for use in (sandbox, agents.list):
        with pytest.raises(agentbox.Error, match=words):
            use(store)
    assert store.read_bytes() == before


def test_the_command(store):
    name = "a'; DROP TABLE agents;\x1b[2J"
    call = "run", "--set", f"provisional.store={store}", "--agent", name, "--agent-version", "1", "-c", "pass"
    ran = command("agents", "quarantine", store, name, "--by", "operator")
    assert (ran.returncode, "does not exist" in ran.stderr) == (125, True), ran.stderr
    assert command(*call).returncode == 0
    for verb, standing, status in (
        ("quarantine", "quarantined", 126),
        ("demote", "provisional", 0),
        ("promote", "trusted", 0),
    ):
        assert command("agents", verb, store, name, "--agent-version", "1", "--by", "operator").stderr == ""
        assert json.loads(command("agents", "list", store, "--json").stdout)["standing"] == standing
        assert command(*call).returncode == status
    history = command("agents", "history", store).stdout
    assert (len(history.splitlines()), "\x1b" in history) == (4, False)
    assert "had not been seen" in command("agents", "quarantine", store, name, "--by", "operator").stderr
