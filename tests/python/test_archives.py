"""Saving and restoring a session's workspace."""

import gzip
import os
import stat
import tarfile

import pytest
from support import at_level

import agentbox

DESCRIBE = r"find . -mindepth 1 -printf '%p %y %m %l\n' | sort; find . -type f | sort | xargs -r md5sum"


def shell(session, script):
    return session.exec(["sh", "-ec", script]).check().stdout


@pytest.mark.parametrize("level", ["container", "gvisor"])
def test_all_that_is_in_a_workspace_comes_back(tmp_path, level):
    with agentbox.Sandbox(at_level(level)) as box, box.session() as session, box.session() as other:
        shell(
            session,
            "mkdir -m 700 p; mkdir -m 777 empty; mkdir ro; echo k | tee p/k w ro/f; ln -s p/k l; ln w h",
        )
        shell(session, "chmod 600 p/k; chmod 666 w; chmod 555 ro")
        session.save(tmp_path / "saved.tar")
        shell(other, "echo file > p; mkdir w ro; echo old > ro/f; chmod 500 ro")
        for _ in range(2):
            other.restore(tmp_path / "saved.tar")
            assert shell(other, DESCRIBE) == shell(session, DESCRIBE)
    assert stat.S_IMODE((tmp_path / "saved.tar").stat().st_mode) == 0o600


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_archive_that_is_cut_anywhere_changes_nothing(session, tmp_path, pack):
    shell(session, "head -c 3000 /dev/zero | tee a b > c")
    session.save(archive := tmp_path / "saved.tar")
    whole = archive.read_bytes()
    with tarfile.open(archive) as members:
        end = members.getmembers()[-1].offset_data + 3072
    before = shell(session, f"echo new work | tee a b > c; {DESCRIBE}")
    for cut in [*(pack(whole[:size]) for size in range(0, end + 1, 256)), pack(whole)[:100]]:
        archive.write_bytes(cut)
        with pytest.raises(agentbox.PolicyError, match="cannot restore"):
            session.restore(archive)
    assert shell(session, DESCRIBE) == before
    archive.write_bytes(pack(whole))
    session.restore(archive)
    assert session.read_file("c") == bytes(3000)


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ("head -c 1500K /dev/zero > filler", "limits.disk"),
        ("rm z; mkdir z; touch z/mine", "z: Directory not empty"),
    ],
)
def test_a_restore_that_fails_halfway_changes_nothing_and_can_be_run_again(tmp_path, obstacle, cause):
    with agentbox.Sandbox(agentbox.Policy(limits={"disk": "2M"})) as box, box.session() as session:
        saved = shell(session, f"mkdir d; echo saved | tee a d/b; head -c 900K /dev/zero > z; {DESCRIBE}")
        session.save(tmp_path / "saved.tar")
        before = shell(session, f"rm -r d; echo new work | tee a z > /dev/null; {obstacle}; {DESCRIBE}")
        with pytest.raises(agentbox.PolicyError, match=f"cannot restore.*{cause}"):
            session.restore(tmp_path / "saved.tar")
        assert shell(session, DESCRIBE) == before
        shell(session, "rm -rf filler z")
        session.restore(tmp_path / "saved.tar")
        result = session.exec(["sh", "-c", f"echo saved; {DESCRIBE}"])
        assert (result.stdout, result.files, result.files_deleted) == (saved, {}, [])


def test_what_an_overlay_deleted_stays_deleted_and_nothing_else_is(box, tmp_path):
    for name in ("old", "gone/f", "to-file/f", "to-folder", "same"):
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(name)
    with box.session(overlay=tmp_path / "repo") as session:
        shell(session, "mv old new; rm -r gone to-*; touch to-file; mkdir to-folder")
        session.save(tmp_path / "saved.tar")
        saved, changes = shell(session, DESCRIBE), session.changes()
    with tarfile.open(tmp_path / "saved.tar") as archive:
        assert sorted(archive.getnames()[1:]) == [".", "./new", "./same", "./to-file", "./to-folder"]
    (tmp_path / "saved.tar").write_bytes(gzip.compress((tmp_path / "saved.tar").read_bytes()))
    with box.session(overlay=tmp_path / "repo") as session:
        session.restore(tmp_path / "saved.tar")
        assert (shell(session, DESCRIBE), session.changes()) == (saved, changes)
    (tmp_path / "repo/later").touch()
    with box.session(overlay=tmp_path / "repo") as session:
        session.restore(tmp_path / "saved.tar")
        assert session.changes().deleted == changes.deleted


def test_applying_a_restored_overlay_does_not_undo_what_the_host_has_done_since(box, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    for name in ("edited", "deleted", "both", "cells", "cell-deleted"):
        (repo / name).write_text("first")
    with box.session(overlay=repo) as session:
        shell(session, "echo cell | tee both cells new; rm cell-deleted")
        session.save(tmp_path / "saved.tar")
    for name in ("edited", "both", "cell-deleted"):
        (repo / name).write_text("the user's")
    (repo / "deleted").unlink()
    (tmp_path / "other").mkdir()
    with box.session(overlay=repo) as session, box.session(overlay=tmp_path / "other") as other:
        for each in (session, other):
            each.restore(tmp_path / "saved.tar")
        conflicts = {change.path: change.conflict for change in session.changes()}
        assert conflicts == {"both": True, "cell-deleted": True, "cells": False, "new": False}
        assert shell(session, "cat edited; test ! -e deleted") == "the user's"
        other.changes().apply()
    assert sorted(os.listdir(tmp_path / "other")) == ["both", "cells", "deleted", "edited", "new"]


def test_a_session_can_go_back_to_an_archive_after_applying(box, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    for name in "ab":
        (repo / name).write_text("first")
    with box.session(overlay=repo) as session:
        session.save(tmp_path / "saved.tar")
        shell(session, "echo second > a; rm b")
        session.changes().apply()
        session.restore(tmp_path / "saved.tar")
        session.changes().apply()
    assert [(repo / name).read_text() for name in "ab"] == ["first", "first"]


def test_an_input_in_the_workspace_is_no_obstacle(box, tmp_path):
    (tmp_path / "data").mkdir(0o700)
    (tmp_path / "data/f").write_text("input")
    with box.session(read=[f"{tmp_path}/data:/workspace/data", f"{tmp_path}/data/f:/workspace/f"]) as session:
        session.write_file("a", "saved")
        session.save(tmp_path / "saved.tar")
        session.remove("a")
        session.restore(tmp_path / "saved.tar")
        assert shell(session, "cat a f data/f") == "savedinputinput"


def test_masked_text_is_saved_only_on_request(tmp_path):
    policy = agentbox.Policy(secrets={"KEY": {"file": True}})
    with agentbox.Sandbox(policy, secrets={"KEY": lambda _: "postgres"}) as box, box.session() as session:
        session.save(tmp_path / "empty.tar")
        session.write_file("compose.yml", "image: postgres")
        with pytest.raises(agentbox.PolicyError, match="masked"):
            session.save(tmp_path / "saved.tar")
        assert os.listdir(tmp_path) == ["empty.tar"]
        session.save(tmp_path / "saved.tar", allow_masked=True)
    assert b"image: ********" in (tmp_path / "saved.tar").read_bytes()


def test_a_restore_in_a_moved_folder_does_not_undo_the_hosts_edits(box, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "notes").write_text("old")
    with box.session(overlay=folder) as session:
        session.write_file("new", "work")
        session.save(tmp_path / "saved.tar")
    moved = folder.rename(tmp_path / "moved")
    (moved / "notes").write_text("the user's")
    with box.session(overlay=moved) as session:
        session.restore(tmp_path / "saved.tar")
        session.changes().apply()
    assert [(moved / name).read_text() for name in ("notes", "new")] == ["the user's", "work"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_hosts_files_need_no_room_in_a_restore(tmp_path, pack):
    (repo := tmp_path / "repo").mkdir()
    for name in ("big", "grand é", "data/big", "d/big"):
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_bytes(b"x" * 3_000_000)
    for name in ("a", "d/a", "q", "data/linked", "*"):
        (repo / name).write_text("first")
    with agentbox.Sandbox(agentbox.Policy(limits={"disk": "2M"})) as box:
        with box.session(overlay=repo) as session:
            shell(
                session, r"""echo cell | tee d/a 'a ' 'q"q' 'b\ig' é "$(printf 'a\nb')"; ln data/linked z"""
            )
            session.save(archive := tmp_path / "saved.tar")
            changes = session.changes()
        archive.write_bytes(pack(archive.read_bytes()))
        with box.session(overlay=repo) as session:
            session.restore(archive)
            assert (len(changes), session.changes().diff()) == (7, changes.diff())


@pytest.mark.parametrize("has_overlay", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [("", "echo bad > in; make"), ("make; sleep .02; echo newer > in", "make")],
    ids=["source goes back", "stale output comes back"],
)
def test_make_builds_again_after_going_back(box, tmp_path, has_overlay, before, after):
    (repo := tmp_path / "repo").mkdir()
    with box.session(overlay=repo if has_overlay else None) as session:
        shell(session, f"printf 'out: in\\n\\tcp in out\\n' > Makefile; echo good > in; {before}")
        session.save(tmp_path / "saved.tar")
        shell(session, f"sleep .02; {after}")
        session.restore(tmp_path / "saved.tar")
        assert shell(session, "make -s; cat out") == shell(session, "cat in")


def test_an_empty_workspace_gets_the_saved_times(box, session, tmp_path):
    shell(session, "touch -d @1000000 old")
    session.save(tmp_path / "saved.tar")
    with box.session() as other:
        other.restore(tmp_path / "saved.tar")
        assert shell(other, "stat -c %Y old") == "1000000\n"


def test_an_overlay_goes_back_to_a_file_that_it_has_made_a_folder(box, tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / "tool").write_text("first")
    with box.session(overlay=repo) as session:
        session.save(tmp_path / "saved.tar")
        shell(session, "rm tool; mkdir tool; touch tool/main")
        session.restore(tmp_path / "saved.tar")
        assert (session.read_file("tool"), len(session.changes())) == (b"first", 0)
