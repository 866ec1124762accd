"""Renames and binary files, in a cell and in the diff."""

import random
import shutil

import pytest
from git_projects import changes_of, make_project, on_host

import agentbox


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch)


def check_that_git_applies(changes, project):
    patched = shutil.copytree(project, project.parent / "patched", symlinks=True)
    on_host(patched, "git apply --allow-empty", input=changes.diff())
    assert changes.apply() == {}
    listing = "git add -A; git ls-files --stage"
    assert on_host(patched, listing) == on_host(project, listing)


@pytest.mark.parametrize("hide", [[], ["*.pem"]])
@pytest.mark.parametrize("move", ["git mv src lib", """python3 -c 'import os; os.rename("src", "lib")'"""])
def test_a_folder_can_be_renamed(project, move, hide):
    (project / "key.pem").touch()
    with agentbox.Sandbox(agentbox.Policy(filesystem={"hide": hide})) as box:
        changes = changes_of(box, project, f"{move}; echo more >> lib/one")
    diff = changes.diff()
    assert "similarity index 100%\nrename from src/deep/two\nrename to lib/deep/two\n" in diff
    assert "rename from src/one\nrename to lib/one\n--- a/src/one\n+++ b/lib/one\n" in diff
    check_that_git_applies(changes, project)
    assert not (project / "src").exists()


def test_a_folder_that_the_cell_made_keeps_its_inode_when_it_is_renamed(box, project):
    changes_of(
        box, project, "rm -r src; mkdir src; cd src; mv ../src ../lib; touch made; test -e ../lib/made"
    )


@pytest.mark.parametrize("seed", range(10))
def test_git_applies_all_of_the_diff(box, project, seed):
    chance = random.Random(seed)
    for name, size in ("image", 999), ("tiny", 1), ("large", 5_000_000 if seed % 5 == 0 else 52):
        (project / name).write_bytes(b"\0" + chance.randbytes(size - 1))
    (project / "latin").write_bytes(b"caf\xe9\n" * 9)
    names = ["a", "src", "src/one", "src/deep", "image", "tiny", "large", "latin", "new", "'sp ace\"é'"]
    steps = [
        "mv -T {0} {1}",
        "mv -T {0} {1}; echo more >> {1}",
        "mv -T {0} {1}; chmod u+x {1}",
        "mv -T {0} spare; mv -T {1} {0}; mv -T spare {1}",
        "mv -T {0} spare; mkdir {0}; mv spare {0}",
        "cp {0} {1}",
        "rm -r {0}",
        "rm -r {0}; ln -s gone {0}",
        "printf '\\0%s' $(seq {2}) >> {0}",
        "printf '\\351\\n' >> {0}",
        ": > {0}",
    ]
    script = "".join(
        f"sh -ec \"$(cat <<'END'\n{chance.choice(steps).format(*chance.sample(names, 2), chance.randint(1, 99))}\nEND\n)\" || true\n"
        for _ in range(8)
    )
    check_that_git_applies(changes_of(box, project, script), project)


def test_a_large_file_that_is_renamed_is_not_repeated(box, project):
    (project / "large").write_bytes(random.Random(1).randbytes(5_000_000))
    assert changes_of(box, project, "mv large moved").diff().endswith("rename from large\nrename to moved\n")


def test_a_diff_for_reading_and_a_saved_one_show_lines_that_are_not_utf8(box, project, tmp_path):
    changes = changes_of(box, project, "printf '\\351\\n' > a; printf '\\0' > b")
    changes.save_diff(tmp_path / "saved")
    assert b"+\xe9\n" in (tmp_path / "saved").read_bytes()
    on_host(project, "git apply --check ../saved")
    assert "+\ufffd\n" in changes.diff(binary=False)
    assert changes.diff(binary=False).endswith("Binary files a/b and b/b differ\n")


def test_git_refuses_a_binary_file_that_is_in_conflict(box, project):
    with box.session(overlay=project) as session:
        session.write_file("a", b"\0")
        (project / "a").write_text("the host's")
        on_host(project, "! git apply", input=session.changes().diff())
    assert (project / "a").read_text() == "the host's"
