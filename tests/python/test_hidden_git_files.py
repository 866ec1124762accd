"""A hidden file that git tracks."""

import subprocess

import pytest

import agentbox

WHO = {f"GIT_{role}_{key}": "a" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


def git(folder, script):
    environment = WHO | {"PATH": "/usr/bin:/bin"}
    return subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=environment, check=True, capture_output=True, text=True
    ).stdout


def make_repository(folder, options="", then=""):
    folder.mkdir(exist_ok=True)
    git(
        folder,
        f"git init -q {options}; mkdir d; echo k | tee a d/key.pem d/z; git add .; git commit -qm 1; {then}",
    )
    return folder


@pytest.fixture(scope="module")
def hiding():
    with agentbox.Sandbox(agentbox.Policy(filesystem={"hide": "*.pem"}, environment=WHO)) as box:
        yield box


@pytest.mark.parametrize(
    "commit",
    [
        "git commit -am 2",
        "git add -A; git commit -m 2",
        "git commit -m 2 .",
        "git stash; git stash pop; git commit -am 2",
    ],
)
@pytest.mark.parametrize(
    ("options", "then"),
    [("", ""), ("--object-format=sha256", ""), ("", "git update-index --index-version 4")],
)
def test_a_commit_in_the_cell_keeps_it(hiding, tmp_path, commit, options, then):
    make_repository(tmp_path, options, then)
    result = hiding.exec(
        ["sh", "-ec", f"test ! -e d/key.pem; echo 2 > a; {commit}"], overlay=tmp_path
    ).check()
    assert result.changes.apply() == {}
    assert git(tmp_path, "git fsck --no-dangling; git show --format= --name-status") == "M\ta\n"
    assert git(tmp_path, "echo edit > d/key.pem; git status --short") == " M d/key.pem\n"  # No mark is left.


def test_a_repository_inside_the_folder_and_a_session_and_its_branch(hiding, tmp_path):
    make_repository(tmp_path / "inner")
    with hiding.session(overlay=tmp_path) as session, session.branch() as branch:
        assert (session.exec(["true"]).files, len(session.changes())) == ({}, 0)
        assert branch.exec(["git", "status", "--short"], cwd="inner").check().stdout == ""
        branch.exec(["sh", "-c", "rm a; git commit -am 2"], cwd="inner").check()
        assert branch.changes().apply() == {}
    assert git(tmp_path / "inner", "git ls-tree -r --name-only HEAD") == "d/key.pem\nd/z\n"


def test_a_call_that_does_not_use_git_changes_nothing_there(hiding, tmp_path):
    result = hiding.exec(["touch", "new"], overlay=make_repository(tmp_path))
    assert (list(result.files), result.folders, [each.path for each in result.changes]) == (
        ["new"],
        {},
        ["new"],
    )


@pytest.mark.parametrize(
    ("then", "script"), [("", "rm .git/index; git add ."), ("git update-index --split-index", "true")]
)
def test_history_that_has_lost_it_all_the_same_is_left_out(hiding, tmp_path, then, script):
    make_repository(tmp_path, then=then)
    changes = (
        hiding.exec(["sh", "-ec", f"{script}; rm a; git commit -am 2"], overlay=tmp_path).check().changes
    )
    assert list(changes.apply()) == [".git"]
    assert git(tmp_path, "git log --format=%s; git status --short") == "1\n D a\n"


def test_a_damaged_index_is_never_applied(hiding, tmp_path):
    with hiding.session(overlay=make_repository(tmp_path)) as session:
        whole = session.read_file(".git/index")
        for size in range(0, 200, 7):
            session.write_file(".git/index", whole[:size] + b"\xff" * (size % 50))
            assert list(session.changes().omitted) == [".git"]
