"""Applying an overlay's changes while the host changes too, and when applying fails."""

import itertools
import os
import pickle
import random
import shutil
import stat
import struct
import subprocess
import sys

import pytest

import agentbox

FILES = ["a", "b", "d/a", "d/b", "d/e/a", "p/a"]
FOLDERS = ["d", "d/e", "p", "n", "d/n"]


@pytest.fixture
def folder(tmp_path):
    for name in FILES:
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(f"first {name}\n")
    (tmp_path / "repo/p").chmod(0o700)
    return tmp_path / "repo"


def state_of(folder):
    """The permissions of each path, with a file's bytes or None."""
    return {
        str(path.relative_to(folder)): (
            stat.S_IMODE(path.stat().st_mode),
            None if path.is_dir() else path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def files_in(state):
    return {name: each for name, each in state.items() if each[1] is not None}


def on_host(folder, script):
    subprocess.run(["sh", "-c", script], cwd=folder, check=True, capture_output=True, umask=0o22)


def in_cell(session, script):
    session.exec(["sh", "-c", script]).check()


def random_script(chance, side, count):
    """Each write has its own text, so any file's origin can be told."""
    commands = [
        "test -f {file} && echo {text} >> {file}",
        "sed -i 's/$/ {text}/' {file}",
        "echo {text} > {folder}/{name}",
        "echo {text} > {name}",
        "rm {file}",
        "rm -r {folder}",
        "mv -T {file} {folder}/{name}",
        "mv -T {folder} {other}",
        "mkdir -m 700 {folder}",
        "chmod go= {file}",
        "rm -r {folder} && mkdir -m 700 {folder} && echo {text} > {folder}/a",
        "rm -r {folder} && echo {text} > {folder}",
        "rm {file} && mkdir {file} && echo {text} > {file}/a",
    ]
    lines = [
        chance.choice(commands).format(
            file=chance.choice(FILES),
            folder=chance.choice(FOLDERS),
            other=chance.choice(FOLDERS),
            name=chance.choice("abxy"),
            text=f"{side}-{number}",
        )
        for number in range(count)
    ]
    return "\n".join([*lines, "true"])


@pytest.mark.parametrize("host_acts", ["before the changes are read", "after"])
def test_applying_merges_random_changes_on_both_sides_or_changes_nothing(box, folder, tmp_path, host_acts):
    original, endings = state_of(folder), []
    for seed in range(100):
        chance = random.Random(seed)
        cells, hosts = (random_script(chance, side, chance.randint(1, 4)) for side in ("cell", "host"))
        shared, alone = (shutil.copytree(folder, tmp_path / f"{name}-{seed}") for name in ("shared", "alone"))
        on_host(alone, cells)
        with box.session(overlay=shared) as session:
            in_cell(session, cells)
            changes = session.changes() if host_acts == "after" else None
            on_host(shared, hosts)
            changes = session.changes() if changes is None else changes
        of_cell, of_host, case = state_of(alone), state_of(shared), (seed, cells, hosts)
        try:
            assert changes.apply() == {}, case
        except agentbox.PolicyError:
            endings.append("refused")
            assert state_of(shared) == of_host, case
            tops = [
                {word.split("/")[0] for word in script.split()} & set("abdnpxy") for script in (cells, hosts)
            ]
            assert tops[0] & tops[1], case  # Changes that have nothing in common are no conflict.
            continue
        endings.append("merged")
        merged = state_of(shared)
        for name in {*original, *of_cell, *of_host, *merged}:
            first, cell, host, now = (
                files_in(each).get(name) for each in (original, of_cell, of_host, merged)
            )
            assert now == (cell if host == first else host), (name, case)
            assert first in (cell, host) or (cell and cell[1]) == (host and host[1]), (name, case)
        for name, (mode, _) in merged.items():
            if name not in files_in(merged):
                assert name in of_host or original.get(name, (0, b""))[1] is not None, (name, case)
                assert (
                    mode
                    <= (of_host if name in of_host and name not in files_in(of_host) else of_cell)[name][0]
                )
        assert {name for name in of_host if name not in original} <= set(merged), case
        assert (changes.apply(), state_of(shared)) == ({}, merged), case
    assert min(endings.count("refused"), endings.count("merged")) > 10


@pytest.mark.parametrize(
    ("cells", "hosts"),
    [
        ("echo x >> a", "rm a"),
        ("sed -i s/f/g/ a", "mv a moved"),
        ("echo x > d/new", "mv d moved"),
        ("rm -r d", "rm -r d/e; mv p d/e"),
    ],
)
def test_what_the_host_deleted_or_moved_is_a_conflict(box, folder, cells, hosts):
    with box.session(overlay=folder) as session:
        in_cell(session, cells)
        on_host(folder, hosts)
        changes = session.changes()
    before = state_of(folder)
    with pytest.raises(agentbox.PolicyError, match="changed meanwhile"):
        changes.apply()
    assert state_of(folder) == before


def test_a_file_that_was_applied_and_then_deleted_on_the_host_stays_deleted(box, folder):
    with box.session(overlay=folder) as session:
        in_cell(session, "rm a; echo x > new")
        session.changes().apply()
        in_cell(session, "echo again > a")
        (folder / "new").unlink()
        assert {change.path: change.conflict for change in session.changes()} == {"a": False}
        in_cell(session, "echo more >> new")
        assert {change.path: change.conflict for change in session.changes()} == {"a": False, "new": True}


def test_what_the_host_moved_into_a_folder_outlasts_its_deletion(box, folder):
    with box.session(overlay=folder) as session:
        in_cell(session, "rm -r d")
        on_host(folder, "mv p d/p")
        session.changes().apply()
    assert sorted(state_of(folder)) == ["a", "b", "d", "d/p", "d/p/a"]


def test_in_a_folder_too_large_to_list_any_change_of_the_hosts_is_a_conflict(box, tmp_path):
    (large := tmp_path / "large").mkdir()
    for name in "xy":
        (large / name).touch()
    for number in range(100_000):
        os.link(large / "xy"[number % 2], large / str(number))
    with box.session(overlay=tmp_path) as session:
        in_cell(session, "echo x | tee large/0 new")
        assert not any(change.conflict for change in session.changes())
        on_host(tmp_path, "rm large/0; touch other")
        assert [change.path for change in session.changes() if change.conflict] == ["large/0"]
    shutil.rmtree(large)


def test_permissions_and_empty_folders_arrive_and_nothing_is_opened_up(box, folder):
    on_host(folder, "chmod 600 a; chmod 664 b")
    script = "mv p q; mkdir -m 750 empty; chmod 700 d/e; chmod 600 d/a; chmod 644 a; rm b; echo x | tee a b"
    changes = box.exec(["sh", "-ec", script], overlay=folder).check().changes
    assert (changes.apply(), "d/a" in changes.diff()) == ({}, False)
    modes = {name: mode for name, (mode, _) in state_of(folder).items()}
    expected = {"q": 0o700, "empty": 0o750, "d/e": 0o700, "d/a": 0o600, "a": 0o600, "b": 0o664}
    assert {name: modes[name] for name in expected} == expected


def test_a_replaced_file_keeps_its_access_list(box, folder):
    # Version 2, then the owner, one more user, the group with nothing, the mask, and others with nothing.
    entries = [(1, 6, 0xFFFFFFFF), (2, 6, 4242), (4, 0, 0xFFFFFFFF), (16, 6, 0xFFFFFFFF), (32, 0, 0xFFFFFFFF)]
    access = b"\2\0\0\0" + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(folder / "a", "system.posix_acl_access", access)
    box.exec(["sed", "-i", "s/f/g/", "a"], overlay=folder).check().changes.apply()
    assert os.getxattr(folder / "a", "system.posix_acl_access") == access


EVERY_KIND = (
    "echo new | tee a n; mv d/b z; rm -r d/e; echo file > d/e; rm b; mkdir b; echo x > b/x; chmod 700 d"
)


def with_nth_call_spoiled(calls, number, how, action, value):
    """Whether `action` ran to its end, in a process in which one of these system calls goes wrong."""
    source = f"import pickle, sys; value = pickle.load(sys.stdin.buffer); {action}"
    strace = ["strace", "-o", os.devnull, f"-etrace={calls}", f"-einject={calls}:{how}:when={number}"]
    ran = subprocess.run(
        [*strace, sys.executable, "-Bc", source], input=pickle.dumps(value), capture_output=True, check=False
    )
    assert ran.returncode in (0, -9) or b"HostError" in ran.stderr, ran.stderr
    return ran.returncode == 0


@pytest.mark.parametrize("how", ["error=ENOSPC", "signal=KILL"])
@pytest.mark.parametrize("calls", ["renameat2", "mkdirat", "fsync"])
def test_an_apply_that_fails_at_any_step_loses_nothing_and_can_be_run_again(
    box, folder, tmp_path, calls, how
):
    before = state_of(folder)
    on_host(direct := shutil.copytree(folder, tmp_path / "direct"), EVERY_KIND)
    for number in itertools.count(1):
        copy = shutil.copytree(folder, tmp_path / str(number))
        changes = box.exec(["sh", "-ec", EVERY_KIND], overlay=copy).check().changes
        if with_nth_call_spoiled(calls, number, how, "value.apply()", changes):
            break
        if "error" in how:
            assert state_of(copy) == before
        assert any(each[1] == b"first d/b\n" for name, each in state_of(copy).items() if name in ("d/b", "z"))
        assert (changes.apply(), state_of(copy)) == ({}, state_of(direct))
    assert (number > 1, state_of(copy)) == (True, state_of(direct))


@pytest.mark.parametrize("how", ["error=ENOSPC", "signal=KILL"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_saving_files_that_fails_at_any_step_can_be_run_again(box, tmp_path, how, overwrite):
    result = box.exec(["sh", "-c", "mkdir d empty; echo new | tee a d/b z"]).check()
    result.save_files(tmp_path / "whole")
    for number in itertools.count(1):
        (out := tmp_path / str(number)).mkdir()
        if overwrite:
            (out / "a").write_text("old")
        before = state_of(out)
        if with_nth_call_spoiled(
            "renameat2", number, how, f"value.save_files({str(out)!r}, overwrite={overwrite})", result
        ):
            break
        if "error" in how:
            assert state_of(out) == before
        result.save_files(out, overwrite=overwrite)
        assert state_of(out) == state_of(tmp_path / "whole")
    assert number == 4


def test_applying_works_where_renames_take_no_flags(box, folder, tmp_path):
    on_host(direct := shutil.copytree(folder, tmp_path / "direct"), EVERY_KIND)
    changes = box.exec(["sh", "-ec", EVERY_KIND], overlay=folder).check().changes
    assert with_nth_call_spoiled("renameat2", "1+", "error=EINVAL", "value.apply()", changes)
    assert state_of(folder) == state_of(direct)


def test_a_large_file_that_was_moved_to_a_name_that_is_left_is_kept(box, folder):
    (folder / "large").write_bytes(b"x" * (5 << 20))
    assert sorted(box.exec(["mv", "large", "z"], overlay=folder).changes.apply(leave="z")) == ["large", "z"]
    assert (folder / "large").exists()
