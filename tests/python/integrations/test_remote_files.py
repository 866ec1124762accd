"""What a server says of a call's files."""

import pytest

import agentbox


def test_permissions_and_folders_arrive(server):
    with server.sandbox() as box:
        result = box.exec(["sh", "-c", "mkdir -m 700 empty; touch key; chmod 600 key"])
    assert (result.file_modes, result.folders) == ({"key": 0o600}, {"empty": 0o700})


def test_a_cut_archive_changes_nothing(server, tmp_path):
    with server.sandbox() as box, box.session() as session:
        session.write_file("f", "saved")
        session.save(tmp_path / "whole.tar")
        (tmp_path / "cut.tar").write_bytes((tmp_path / "whole.tar").read_bytes()[:1536])
        session.write_file("f", "later")
        with pytest.raises(agentbox.PolicyError, match="cut short"):
            session.restore(tmp_path / "cut.tar")
        assert session.read_file("f") == b"later"
        session.restore(tmp_path / "whole.tar")
        result = session.exec(["sh", "-c", "ls -A; cat f"])
    assert (result.stdout, result.files, result.files_deleted) == ("f\nsaved", {}, [])
