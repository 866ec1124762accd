"""No change to a session's workspace is lost, or missing from every result."""

import asyncio
import errno
import time

import pytest
from support import PATIENCE, Sleeper, at_level, eventually

import agentbox


def shell(session, script, **options):
    return session.exec(["sh", "-ec", script], **options).check()


@pytest.mark.parametrize("level", ["container", "gvisor"])
def test_a_write_that_does_not_fit_leaves_the_old_file(level):
    with agentbox.Sandbox(at_level(level, limits={"disk": "2M"})) as box, box.session() as session:
        shell(session, "echo only copy > notes; chmod 750 notes; ln -s notes link")
        for path in ("notes", "link", "new/folder/file"):
            with pytest.raises(OSError) as raised:
                session.write_file(path, bytes(3 << 20))
            assert raised.value.errno in (errno.ENOSPC, errno.EFBIG)
        assert shell(session, "ls -A; cat notes").stdout == "link\nnotes\nonly copy\n"
        session.write_file("link", "new")
        assert shell(session, "stat -c %a notes; readlink link; cat notes").stdout == "750\nnotes\nnew"


def test_a_steps_file_that_does_not_fit_leaves_the_old_one():
    with agentbox.Sandbox(agentbox.Policy(limits={"disk": "2M"})) as box, box.session() as session:
        shell(session, "echo only copy > notes; head -c 1M /dev/zero > /tmp/filler")
        for name in ("notes", "new"):
            with pytest.raises(agentbox.PolicyError, match="do not fit"):
                session.exec(["true"], files={name: bytes(1500 << 10)})
        assert shell(session, "ls -A; cat notes").stdout == "notes\nonly copy\n"
        assert shell(session, "cat notes", files={"notes": "new"}).stdout == "new"


def test_a_mask_that_was_read_is_not_written_back():
    policy = agentbox.Policy(secrets={"KEY": {"file": True}})
    with agentbox.Sandbox(policy, secrets={"KEY": lambda _: "postgres"}) as box, box.session() as session:
        session.write_file("compose.yml", "image: postgres:16")
        edited = session.read_file("compose.yml").replace(b"16", b"17")
        with pytest.raises(PermissionError, match="masked"):
            session.write_file("./compose.yml", edited)
        shell(session, "grep -q postgres:16 compose.yml")
        session.write_file("compose.yml", "image: redis")


def test_a_cancelled_steps_changes_come_with_the_next(session):
    sleeper = Sleeper()

    async def cancel_once_written():
        script = f"mkdir d; echo x > d/new; rm old; {' '.join(sleeper.argv)}"
        step = asyncio.create_task(session.aexec(["sh", "-c", script]))
        await asyncio.to_thread(eventually, sleeper.pids)
        step.cancel()
        await asyncio.wait([step])

    session.write_file("old", "")
    asyncio.run(cancel_once_written())
    eventually(lambda: not sleeper.pids())
    result = eventually(lambda: (each := shell(session, "true")).files and each)
    assert (result.files, result.files_deleted, list(result.folders)) == ({"d/new": b"x\n"}, ["old"], ["d"])
    assert shell(session, "true").files == {}


def test_an_unread_result_does_not_bring_back_what_the_caller_has_replaced(session):
    process = session.spawn(["sh", "-c", "echo old | tee kept written removed"])
    eventually(process._call.poll)  # It has ended, and its result is unread.
    session.write_file("/workspace/written", "new")
    session.remove("./removed")
    assert shell(session, "true").files == {"kept": b"old\n"}
    assert len(process.wait().files) == 3


def test_changes_come_with_the_next_step_if_a_callback_raises(session):
    with pytest.raises(ZeroDivisionError):
        shell(session, "echo x > f; echo", on_stdout=lambda _: 1 / 0)
    assert eventually(lambda: shell(session, "true").files) == {"f": b"x\n"}


@pytest.mark.parametrize("between", ["write_file", "remove", "save"])
def test_a_file_operation_does_not_swallow_what_the_background_changed(session, tmp_path, between):
    shell(session, "touch other; (until test -e /tmp/go; do sleep 0.01; done; echo x > f; touch /tmp/done) &")
    session.write_file("/tmp/go", "")
    eventually(lambda: "done" in [each.name for each in session.list_files("/tmp")])
    arguments = {"write_file": ["other", "x"], "remove": ["other"], "save": [tmp_path / "saved.tar"]}
    getattr(session, between)(*arguments[between])
    result = shell(session, "true")
    assert (result.files, result.files_deleted) == ({"f": b"x\n"}, [])


@pytest.mark.parametrize("place", ["container", "overlay", "gvisor"])
def test_changes_through_a_mapping(tmp_path, place):
    def later(source):
        time.sleep(0.05)  # So that the file's times are no longer recent.
        assert session.run("pass").files == {}
        return {name: data[:3] for name, data in session.run(source).check().files.items()}

    options = {"overlay": tmp_path} if place == "overlay" else {}
    with (
        agentbox.Sandbox(at_level(place.replace("overlay", "container"))) as box,
        box.session(**options) as session,
    ):
        session.write_file("f", b"0" * (2 << 20))
        mapping = "import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close(); m[0]"
        assert later(f"{mapping}; m[:3] = b'one'; m.close()") == {"f": b"one"}
        assert later(mapping) == {}
        assert later("m[:3] = b'two'") == {"f": b"two"}
        assert later("m[:3] = b'end'; m.close()") == {"f": b"end"}


def test_changes_of_the_same_size_in_quick_succession(session):
    session.write_file("f", bytes(2 << 20))
    for number in range(1, 30):
        result = session.run(f"with open('f', 'r+b') as file: file.write(bytes([{number}]))")
        assert result.files["f"][0] == number


def test_a_step_names_each_file_that_it_deletes_from_an_overlay(box, tmp_path):
    for name in ("gone/d/a", "again/a", "again/b", "file/a"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with box.session(overlay=tmp_path) as session:
        result = shell(session, "rm -r *; mkdir again new; touch again/b file")
        assert (sorted(result.files), result.files_deleted) == (
            ["again/b", "file"],
            ["again/a", "file/a", "gone/d/a"],
        )
        assert shell(session, "echo x | tee file again/c").files_deleted == []


@pytest.mark.parametrize("make", ["ln -s e d", "mkfifo d", "truncate -s 1G d"])
def test_a_step_names_the_files_of_a_folder_that_it_replaces_with_what_is_not_returned(box, tmp_path, make):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").touch()
    with box.session(overlay=tmp_path) as session:
        result = shell(session, f"rm -r d; {make}")
    assert (list(result.files_omitted), result.files_deleted) == (["d"], ["d/f"])


def test_a_file_that_becomes_a_folder_and_one_that_is_only_locked_away(session):
    shell(session, "mkdir d; touch f d/kept")
    result = shell(session, "rm f; mkdir f; chmod 0 d")
    assert (result.files_deleted, list(result.folders), list(result.files_omitted)) == (["f"], ["f"], ["d"])


@pytest.mark.parametrize("limit", ["session_idle", "session_lifetime"])
def test_a_session_that_ends_by_itself_keeps_its_work(tmp_path, limit):
    with (
        agentbox.Sandbox(agentbox.Policy(limits={limit: PATIENCE / 15})) as box,
        box.session(overlay=tmp_path) as overlaid,
        box.session() as plain,
    ):
        for session in (overlaid, plain):
            session.write_file("work", "an hour's")
        for session, where in ((overlaid, r"changes\(\) returns"), (plain, r"result of close\(\)")):
            eventually(lambda session=session: session.closed)
            with pytest.raises(agentbox.PolicyError, match=where):
                session.exec(["true"])
        assert overlaid.changes().added == overlaid.close().changes.added == ["work"]
        assert overlaid.close().files == plain.close().files == {"work": b"an hour's"}
    overlaid.changes().apply()
    assert (tmp_path / "work").read_text() == "an hour's"


def test_a_session_that_is_closed_returns_no_files(box, tmp_path):
    with box.session(overlay=tmp_path) as session:
        session.write_file("work", "")
    assert (session.close().files, session.close().changes) == ({}, None)
    with pytest.raises(agentbox.PolicyError, match="closed"):
        session.changes()


def test_a_step_returns_files_up_to_a_total_and_names_the_largest():
    with agentbox.Sandbox(agentbox.Policy(preset="large"), spare_cells=0).session() as session:
        result = session.shell(
            "truncate -s 40M a; truncate -s 30M b; truncate -s 300M c; echo small > z"
        ).check()
        assert (sorted(result.files), result.files_omitted) == (
            ["b", "z"],
            {"a": "too large", "c": "too large"},
        )
        result = session.shell("echo x >> c").check()
        assert (result.files, result.files_omitted) == ({}, {"c": "too large"})
        assert session.shell("cat c > /dev/null").files_omitted == {}
        result = session.run(
            "import mmap\nwith open('c', 'r+b') as f, mmap.mmap(f.fileno(), 0) as m: m[0] += 1"
        )
        assert result.files_omitted == {"c": "too large"}
        assert len(session.read_file("a")) == 40 << 20


def test_an_unread_deletion_is_reported_although_a_folder_has_taken_the_name(session):
    session.write_file("f", "")
    eventually(session.spawn(["rm", "f"])._call.poll)
    result = shell(session, "mkdir f")
    assert (result.files_deleted, list(result.folders)) == (["f"], ["f"])
