"""policy explain, check and learn."""

import json
import socket

import pytest
from servers import PLAIN_TAP, TAP, program_of
from support import command, swallowing

import agentbox
from agentbox import AuditLog, Policy, PolicyError, audit

API = f"api.test:{TAP}"


def test_explain_says_where_each_part_comes_from(tmp_path):
    (tmp_path / "p.toml").write_text(
        'preset = "large"\n[limits]\noutput = "2MiB"\n[tenants."*"]\nprocesses = 20'
    )
    (tmp_path / "t.toml").write_text(
        'name = "t"\ntier = 2\nsecrets = "K"\n[limits]\ndisk = "1MiB"\nopen_files = 4096'
    )
    flags = ["--policy", "p.toml", "--timeout", "9s", "--tool", "t.toml", "--provisional", "--tenant", "acme"]
    found = json.loads(command("policy", "explain", *flags, "--json", cwd=tmp_path).stdout)
    origins = {row["key"]: (row["value"], row["origin"]) for row in found["origins"]}
    assert origins["warm"] == ("true", "default")
    assert origins["limits.open_files"] == ("4096", "preset large")
    assert origins["limits.timeout"] == ('"9s"', "command line")
    assert origins["limits.disk"] == ('"1MiB"', "tool t")
    assert origins["scan.mode"] == ('"block"', "risk: tier_2")
    assert origins["limits.memory"] == ('"256MiB"', "provisional")
    assert origins["limits.processes"] == ("20", "tenant acme")
    plain = command("policy", "explain", "--policy", "p.toml", cwd=tmp_path).stdout
    assert [line.split() for line in plain.splitlines() if "output" in line] == [
        ["limits.output", "=", '"2MiB"', "#", "p.toml"]
    ]
    assert Policy.from_toml(plain) == Policy.load(tmp_path / "p.toml")
    assert "# withheld: secrets K" in command("policy", "explain", *flags, cwd=tmp_path).stdout


def test_check_warns_of_dangerous_grants(tmp_path, monkeypatch):
    for name in ("home/me", "plain/sub", "live/sub", "project"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "project/.env").touch()
    (tmp_path / "alias").symlink_to("home/me")
    monkeypatch.setenv("HOME", str(tmp_path / "home/me"))
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("live/sub/s")

    assert (
        agentbox.check(
            Policy(filesystem={"read": ["plain", "project"], "hide": ".env"}, network={"allow": "a.com"})
        )
        == []
    )
    for keys, words in [
        *(({"filesystem": {"read": name}}, "home folder") for name in ("home", "home/me", "alias")),
        ({"filesystem": {"read": "live"}}, "holds a socket"),
        ({"filesystem": {"read": "project"}}, "holds credentials"),
        ({"filesystem": {"read": "/etc:/host"}}, "settings"),
        ({"network": {"allow": "*"}}, "anybody"),
        ({"network": {"allow": "tcp://a.com:1"}}, "not inspected"),
        ({"secrets": {"K": {"from_env": "K", "hosts": "a.com"}}}, "never sent"),
        ({"limits": {"memory": None}}, "limits.memory"),
        ({"isolation": "process"}, "weakest"),
    ]:
        [warning] = agentbox.check(Policy(**keys))
        assert words in warning
    assert [command("policy", "check", "--read", name).returncode for name in ("plain", "live")] == [0, 1]


def test_a_learned_policy_fits_the_calls_and_no_more(world, tmp_path):
    (tmp_path / "data").mkdir()
    log = tmp_path / "log"
    source = program_of(
        f"ask('https://{API}/v1/a?q=1'); ask('http://api.test:{PLAIN_TAP}/b', 'POST'); print(os.listdir('/data'))"
    )
    with world.sandbox(API, f"http://api.test:{PLAIN_TAP}", "unused.test", options={"audit_log": log}) as box:
        first = box.run(source, read=f"{tmp_path}/data:/data", agent="a")
        box.run(program_of(f"ask('https://{API}/other', 'PUT')"), agent="b")
        wide = box.policy
    before = log.read_bytes()
    proposal = audit.learn(log, wide, agent="a")
    assert proposal.policy.network.allow == [
        {"host": API, "methods": ["GET"], "paths": ["/v1/a"]},
        {"host": f"http://api.test:{PLAIN_TAP}", "methods": ["POST"], "paths": ["/b"]},
    ]
    assert proposal.policy.limits.timeout < 60 and proposal.policy.limits.memory < 512 << 20
    assert f'\n+read = ["{tmp_path}/data:/data"]\n' in proposal.diff
    with agentbox.Sandbox(proposal.policy) as box:
        assert box.run(source).stdout == first.stdout == "200\n200\n[]\n"
        assert box.run(program_of(f"ask('https://{API}/other', 'PUT')")).stdout == "403\n"
    assert log.read_bytes() == before


@pytest.mark.parametrize("content", ["full", "hashes"])
def test_nothing_refused_or_sensitive_is_proposed(content, tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / "project").mkdir()
    (tmp_path / "project/.env").touch()
    (tmp_path / "alias").symlink_to(".ssh")
    log = tmp_path / "log"
    with agentbox.Sandbox(Policy(observe={"reads": True}), audit_log=AuditLog(log, content=content)) as box:
        box.run(swallowing("open('/etc/shadow')", "socket.getaddrinfo('bad.test', 443)"))
        box.run("", read=[f"{tmp_path}/.ssh:/a", f"{tmp_path}/alias:/b", f"{tmp_path}/project:/c"])
        box.run("while True: pass", timeout=0.1)
    proposal = audit.learn(log)
    assert (proposal.policy.filesystem.read, proposal.policy.network.allow) == ([], [])
    assert proposal.policy.limits.timeout == 60
    assert len([note for note in proposal.notes if note.startswith("not proposed")]) == 5


def test_the_command_proposes_and_changes_nothing(tmp_path):
    log, file = tmp_path / "log", tmp_path / "p.toml"
    file.write_text('[network]\nallow = "unused.test"\n')
    command("run", "--audit-log", log, "-c", "pass")
    ran = command("policy", "learn", log, "--policy", file)
    assert '-allow = ["unused.test"]\n+allow = []\n' in ran.stdout and "nothing was changed" in ran.stderr
    assert file.read_text() == '[network]\nallow = "unused.test"\n'
    assert Policy.from_toml(command("policy", "learn", log, "--whole").stdout).limits.timeout < 60
    with pytest.raises(PolicyError, match="no call"):
        audit.learn(log, agent="nobody")
    log.write_text(log.read_text().replace('"read":[]', '"read":["/usr"]', 1))
    with pytest.raises(PolicyError, match="edited"):
        audit.learn(log)


def test_every_new_table_reads_back(tmp_path):
    policy = Policy(
        filesystem={"execute": "runtime", "programs": "git"},
        packages=agentbox.Packages(approved="six"),
        scan=agentbox.Scan(mode="flag", subprocess="block"),
        risk=agentbox.Risk(tier=2, may="write", scan=[], isolation={"write": "gvisor"}),
        provisional=agentbox.Provisional(store=tmp_path / "db", budget=None, memory="1GiB"),
        tenants={"*": agentbox.Quota(cpus=None), "a b.c": {"memory": "1GiB"}},
    )
    assert Policy.from_toml(policy.to_toml()) == policy
    assert (policy.risk.isolation["tier_3"], policy.tenants["*"].cpus, policy.provisional.budget) == (
        "microvm",
        None,
        None,
    )


def test_a_learned_policy_leaves_room_for_the_compiler(tmp_path):
    with agentbox.Sandbox(audit_log=tmp_path / "log") as box:
        box.run("int main() {}", language="c").check()
    assert audit.learn(tmp_path / "log").policy.limits == Policy().limits


def test_check_warns_of_a_store_that_is_missing_or_readable(tmp_path):
    for store, keys, words in [
        ("none/a.db", {}, "does not exist"),
        ("a.db", {"filesystem": {"read": tmp_path}}, "calls are refused"),
        ("a.db", {"network": {"allow": "api.test"}}, "spends its budget"),
    ]:
        [warning] = agentbox.check(Policy(provisional={"store": tmp_path / store}, **keys))
        assert words in warning


def test_check_names_a_pattern_that_cannot_be_compiled():
    assert agentbox.check(agentbox.Policy(data_loss={"patterns": "(a)"})) == []
    [warning] = agentbox.check(agentbox.Policy(data_loss={"patterns": "(a"}))
    assert "data_loss.patterns" in warning
