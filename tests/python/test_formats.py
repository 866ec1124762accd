"""What a release stored opens in every later one. Never remake a sample. test_audit_log.py has the log's."""

import hashlib
import json
import shutil
import subprocess

import tomllib
from support import REPOSITORY, command

import agentbox
from agentbox import agents

SAMPLES = REPOSITORY / "tests/formats"


def test_a_policy_keeps_every_key():
    def part_of(whole, wanted):
        return (
            {key: part_of(whole[key], wanted[key]) for key in wanted} if isinstance(wanted, dict) else whole
        )

    stored = tomllib.loads((SAMPLES / "policy-1.toml").read_text())
    loaded = agentbox.Policy.load(SAMPLES / "policy-1.toml")
    assert part_of(tomllib.loads(loaded.to_toml()), stored) == stored
    assert (loaded.limits.timeout, loaded.limits.processes, loaded.secrets["KEY"].ttl) == (90, 10, 600)


def test_a_policys_hash_is_of_what_it_changes(tmp_path):
    policy = agentbox.Policy(limits={"timeout": 5}, environment={"TZ": "UTC"})
    with agentbox.Sandbox(policy, audit_log=tmp_path / "log") as box:
        box.run("")
    [start] = agentbox.audit.show(tmp_path / "log", type="start")
    changes = b'{"environment":{"TZ":"UTC"},"limits":{"timeout":5.0}}'
    assert start["policy_hash"] == hashlib.sha256(changes).hexdigest()


def test_a_store_of_agents_is_read_and_added_to(tmp_path):
    store = shutil.copyfile(SAMPLES / "agents-1.db", tmp_path / "agents.db")
    with agentbox.Sandbox(agentbox.Policy(provisional={"store": store, "promote_after": 2})) as box:
        assert box.run("", agent="bad").outcome == "blocked"
        assert box.run("", agent="new", agent_version="1").ok
    standings = {each.agent: each.standing for each in agents.list(store)}
    assert standings == {"bad": "quarantined", "new": "trusted", "steady": "trusted"}
    assert [(each.by, each.reason) for each in agents.history(store) if each.by] == [("operator", "a test")]


def test_a_saved_workspace_is_restored(session):
    session.restore(SAMPLES / "workspace-1.tar")
    assert session.exec(["sh", "-c", "./run && cd empty && cat ../link"]).stdout == "hello"


def test_a_saved_overlay_is_restored_with_its_deletions(box, tmp_path):
    for name in ("kept", "old"):
        (tmp_path / name).write_text(name)
    with box.session(overlay=tmp_path) as session:
        session.restore(SAMPLES / "workspace-2.tar")
        assert session.exec(["sh", "-c", "ls; cat new"]).stdout == "kept\nnew\nold"


def test_an_image_in_the_cache_is_found_and_is_as_it_would_be_unpacked_now(tmp_path, monkeypatch):
    (stored := tmp_path / "stored").mkdir(0o700)
    subprocess.run(["tar", "-C", stored, "--no-same-owner", "-xf", SAMPLES / "cache-1.tar.gz"], check=True)
    [folder] = (stored / "images").iterdir()
    for cache in (stored, tmp_path / "new"):
        monkeypatch.setenv("AGENTBOX_CACHE", str(cache))
        assert agentbox.unpack_image(SAMPLES / "image.tar.gz") == f"sha256:{folder.name}"
    assert list(stored.glob("layers/*")) == []  # It was not unpacked again.
    [layer] = tmp_path.glob("new/layers/*/root")
    subprocess.run(["diff", "-r", folder / "root", layer], check=True)
    monkeypatch.setenv("AGENTBOX_CACHE", str(stored))
    policy = agentbox.Policy(
        filesystem={"image": SAMPLES / "image.tar.gz", "read": ["/bin/busybox:/opt/cat"]}
    )
    with agentbox.Sandbox(policy, spare_cells=0) as box:
        assert box.exec(["/opt/cat", "/etc/greeting"]).stdout == (folder / "root/etc/greeting").read_text()


def test_the_results_of_a_batch_are_kept_and_added_to(tmp_path):
    stored = (SAMPLES / "batch-results-1.jsonl").read_text()
    (results := tmp_path / "results").write_text(stored)
    (jobs := tmp_path / "jobs").write_text(
        (SAMPLES / "batch-jobs-1.jsonl").read_text() + '{"id": "new", "source": "print(1)"}\n'
    )
    assert command("batch", jobs, "--results", results).returncode == 1  # A stored line could not be run.
    assert results.read_text().startswith(stored)
    added = json.loads(results.read_text().removeprefix(stored))
    assert (added["id"], added["stdout"]) == ("new", "1\n")


def test_the_results_of_a_batch_still_name_the_policy_that_they_had(tmp_path):
    results = shutil.copyfile(SAMPLES / "batch-results-2.jsonl", tmp_path / "results")
    resume = ["batch", SAMPLES / "batch-jobs-1.jsonl", "--results", results]
    assert "under another policy" in command(*resume).stderr
    assert "resuming after 3 jobs" in command(*resume, "--timeout", "5s").stderr
    assert results.read_bytes() == (SAMPLES / "batch-results-2.jsonl").read_bytes()
