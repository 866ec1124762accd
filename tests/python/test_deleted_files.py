"""`files_deleted` names exactly the files that have gone, whichever layer of an overlay had them."""

import contextlib
import os
import random

import pytest
from task_images import box_of, sh

import agentbox

FIRST = ["top", "a/f", "a/s/g", "a/s/t/h", "a/s/t/u/v/i", "b/f", "b/s/k", "c/m"]
LOOK = "find . -path ./pad -prune -o -type d -print -o -type f -exec md5sum {} +"


def make_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(name))


def look(session):
    """Each file's hash, and the folders."""
    lines = [line.replace("./", "", 1).split() for line in sh(session, LOOK).splitlines()]
    files = {line[1]: line[0] for line in lines if len(line) == 2}
    return files, sorted(line[0] for line in lines if len(line) == 1 and line != ["."])


def random_command(chance, files, folders):
    file, folder = chance.choice(sorted(files) or ["none"]), chance.choice(folders or ["none"])
    name = chance.choice(["", "", "", *(each + "/" for each in folders)]) + chance.choice("abcst")
    return chance.choice(
        [
            *[f"mv -T {folder} {name}", f"mv {file} {name}", f"cp -rT {folder} {name}"] * 2,
            *[f"rm -r {folder}", f"rm -r {folder}; mkdir {folder}", f"rm -r {folder}; echo > {folder}"],
            *[f"rm {file}", f"rm {file}; mkdir {file}", f"mkdir -p {name}"],
            *[f"echo {chance.random()} >> {each}" for each in (file, name)],
        ]
    )


@pytest.mark.parametrize("place", ["plain", "overlay", "large", "hidden", "image"])
def test_random_steps_rollbacks_and_branches_agree_with_a_listing(request, tmp_path, place):
    make_files(tmp_path, [*FIRST, "a/.env"] if place == "hidden" else FIRST)
    options = {} if place in ("plain", "image") else {"overlay": tmp_path}
    with contextlib.ExitStack() as stack:
        if place == "image":
            request.getfixturevalue("store")
            with box_of("base") as first, first.session() as session:
                session.upload(tmp_path, "/workspace")
                session.snapshot("with-files")
        policy = agentbox.Policy(filesystem={"hide": [".env"] if place == "hidden" else []})
        box = stack.enter_context(box_of("with-files") if place == "image" else agentbox.Sandbox(policy))
        chance, deletions = random.Random(place), 0
        for _ in range(3 if place == "large" else 8):
            with box.session(**options) as session:
                if place == "plain":
                    session.upload(tmp_path, "/workspace")
                if place == "large":
                    sh(session, "mkdir pad; cd pad; seq 1100 | xargs touch")
                deletions += take_random_steps(session, chance)
    assert deletions > 20


def take_random_steps(session, chance):
    """Returns how many files they deleted."""
    state, deletions, history = look(session), 0, []
    saved = session.checkpoint(), state
    with contextlib.ExitStack() as stack:
        for _ in range(16):
            (files, folders), kind = state, chance.random()
            if kind < 0.1:
                history.append("rollback")
                session.rollback(saved[0])
                state = look(session)
                assert state == saved[1], history
            elif kind < 0.2:
                history.append("branch")
                session = stack.enter_context(session.branch())
                assert look(session) == state, history
                saved = session.checkpoint(), state
            else:
                history.append("; ".join(random_command(chance, files, folders) for _ in range(2)))
                result = session.exec(["sh", "-c", history[-1]])
                now, _ = state = look(session)
                assert result.files_deleted == sorted(files.keys() - now), history
                assert {name for name in now if now[name] != files.get(name)} <= set(result.files), history
                deletions += len(result.files_deleted)
    return deletions


@pytest.fixture
def overlaid(box, tmp_path):
    make_files(tmp_path, FIRST)
    with box.session(overlay=tmp_path) as session:
        yield session


def test_a_branch_does_not_get_back_a_deep_folder_that_was_deleted(overlaid):
    sh(overlaid, "rm -r a")
    with overlaid.branch() as branch:
        assert sh(branch, "ls") == "b\nc\ntop"
        assert branch.changes().deleted == sorted(name for name in FIRST if name.startswith("a/"))


@pytest.mark.parametrize("way", ["read", "write"])
@pytest.mark.parametrize("place", ["new/in", "new/deep/er/in"])
def test_a_branch_leaves_a_mount_in_a_replaced_folder_alone(box, tmp_path, way, place):
    make_files(tmp_path, ["project/f", "given/f", "given/d/e/g"])
    mount = {way: [f"{tmp_path}/given:/workspace/{place}"]}
    with box.session(overlay=tmp_path / "project", **mount) as session:
        sh(session, "mv new away; mv away new; touch new/own")
        with session.branch() as branch:
            assert look(branch) == look(session)
    assert [(tmp_path / name).read_text() for name in ("given/f", "given/d/e/g")] == [
        "given/f",
        "given/d/e/g",
    ]


def test_a_branch_of_an_images_root_is_refused_sooner_than_empty_such_a_mount(store, tmp_path):
    make_files(tmp_path, ["f"])
    with box_of("base") as box, box.session(write=[f"{tmp_path}:/workspace/new/in"]) as session:
        sh(session, "mv new away; mv away new")
        with pytest.raises(agentbox.FileError, match="cannot replace workspace/new"):
            session.branch()
    assert (tmp_path / "f").read_text() == "f"


def test_a_branch_does_not_get_back_a_folder_that_was_read_only(box, tmp_path):
    make_files(tmp_path, ["d/e/f"])
    for name in "d/e", "d":
        (tmp_path / name).chmod(0o555)
    with box.session(overlay=tmp_path) as session:
        sh(session, "chmod -R u+w d; rm -r d")
        with session.branch() as branch:
            assert sh(branch, "ls") == ""


def test_a_file_that_was_only_copied_up_is_not_reported(overlaid):
    for script in "mv -T a b", "true 1<> top", "mv c z; mv z c", "ln top link; rm link":
        result = overlaid.exec(["sh", "-c", script])
        assert (result.files, result.files_deleted) == ({}, []), script


@pytest.mark.parametrize(
    "script", ["chmod 700 {0}", "touch {0}", "cp -p {0} /tmp/old; printf X 1<> {0}; touch -r /tmp/old {0}"]
)
def test_a_change_to_only_the_mode_the_time_or_the_bytes_is_reported(overlaid, script):
    sh(overlaid, "echo text > own; touch -d yesterday own")
    for name in "top", "own":
        assert list(overlaid.exec(["sh", "-ec", script.format(name)]).files) == [name]


def test_a_file_that_is_put_back_as_it_was_is_reported(overlaid):
    sh(overlaid, "tar cf /tmp/c.tar --format=posix c; rm -r c")
    assert list(overlaid.exec(["tar", "xf", "/tmp/c.tar"]).files) == ["c/m"]


def test_a_given_file_is_not_taken_for_a_deleted_one_if_it_is_like_the_last(overlaid):
    sh(overlaid, "touch -r top /tmp/old given")
    result = overlaid.exec(["touch", "-r", "/tmp/old", "given", "top"], files={"given": "", "top": "top"})
    assert (result.files, result.files_deleted) == ({}, [])


def test_a_name_that_is_not_text_is_passed_over(box, tmp_path):
    make_files(tmp_path, ["d/f", os.fsdecode(b"d/\xff")])
    with box.session(overlay=tmp_path) as session:
        assert session.exec(["rm", "-r", "d"]).files_deleted == ["d/f"]


def test_a_call_in_an_image_names_no_folder(store):
    with box_of("base") as box:
        result = box.exec(["sh", "-ec", "mkdir d; touch d/f; mv d e; rm built"])
    assert (list(result.files), result.files_deleted) == (["e/f"], ["built"])


@pytest.mark.slowest
def test_more_deletions_than_a_result_holds_are_cut_short(tmp_path):
    (tmp_path / "d").mkdir()
    for number in range(100_010):
        (tmp_path / "d" / str(number)).touch()
    with agentbox.Sandbox(agentbox.Policy(preset="large")) as box, box.session(overlay=tmp_path) as session:
        result = session.exec(["rm", "-r", "d"]).check()
        assert (len(result.files_deleted), result.files_omitted) == (100_000, {".": "too many files"})
        assert sh(session, "ls") == ""
