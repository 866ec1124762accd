"""No cell sees the audit log or the store of agents."""

import os

import pytest

import agentbox


@pytest.fixture
def records(tmp_path):
    (tmp_path / "repo/records").mkdir(parents=True)
    return tmp_path / "repo/records"


@pytest.mark.parametrize("kind", ["the audit log", "the store of agents"])
def test_no_input_or_overlay_may_show_them(box, records, tmp_path, kind):
    record = records / "record"
    parts = ["record.000000000007"] if "log" in kind else ["record-wal", "record-shm"]
    policy = agentbox.Policy() if "log" in kind else agentbox.Policy(provisional={"store": record})
    with agentbox.Sandbox(policy, audit_log=record if "log" in kind else None) as recording:
        recording.run("", agent="a")
        for name in [*parts, "other"]:
            os.close(
                os.open(records / name, os.O_CREAT | os.O_PATH if (records / name).exists() else os.O_CREAT)
            )
        (tmp_path / "link").symlink_to(records)
        os.link(record, tmp_path / "hard")
        assert box.exec(["test", "-s", "records/record"], overlay=records.parent).ok  # The probe works.
        paths = [
            records,
            records.parent,
            tmp_path / "link",
            record,
            tmp_path / "hard",
            *(records / name for name in parts),
        ]
        for options in [*({"read": f"{path}:/data"} for path in paths), {"overlay": records.parent}]:
            for start in (recording.session, lambda **options: recording.run("", **options)):
                with pytest.raises(agentbox.PolicyError, match=f"would show {kind}"):
                    start(agent="a", **options)
        assert recording.run("", agent="a", read=f"{records}/other:/data").ok


def test_a_hidden_folder_may_hold_them_even_as_the_log_rotates(records):
    policy = agentbox.Policy(filesystem={"hide": "/records"})
    log = agentbox.AuditLog(records / "log", rotate_at="4KiB")
    with agentbox.Sandbox(policy, audit_log=log) as box, box.session(overlay=records.parent) as session:
        assert {session.exec(["find"]).stdout for _ in range(10)} == {".\n"}
        assert len(os.listdir(records)) > 1
        with pytest.raises(agentbox.PolicyError, match="it is the audit log"):
            session.save(records / "log")


def test_hiding_the_log_by_name_is_not_enough(records):
    with pytest.raises(agentbox.PolicyError, match="would show the audit log"):
        agentbox.Sandbox(
            agentbox.Policy(filesystem={"hide": "log*", "read": f"{records}:/data"}),
            audit_log=records / "log",
        )
