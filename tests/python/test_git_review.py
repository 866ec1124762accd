"""Whatever `apply` does to a repository is listed first, and git behaves in the cell as on the host."""

import pickle
import struct

import pytest
from git_projects import changes_of, in_cell, make_project, on_host
from task_images import box_of, sh

import agentbox

COMMIT = "echo cell >> a; git commit -qam work"
STATE = "git for-each-ref; git status --short --branch; git stash list"
ONLY_COMMITS = [".git/refs", ".git/HEAD", ".git/index", "/a"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch)


def assert_refused(changes, project, says):
    before = on_host(project, STATE)
    with pytest.raises(agentbox.PolicyError, match=says):
        pickle.loads(pickle.dumps(changes)).apply()
    assert on_host(project, STATE) == before


@pytest.mark.parametrize(
    ("script", "dropped"),
    [
        ("git stash drop -q 'stash@{1}'", [1]),
        ("git stash clear", [0, 1]),
        ("git reflog expire --expire=now --all", [0, 1]),
        (f"{COMMIT}; git gc -q --prune=now", []),
    ],
)
def test_each_dropped_stash_is_listed_and_other_logs_are_kept(box, project, script, dropped):
    on_host(project, "echo 1 >> b; git stash -q; echo 2 >> b; git stash -q")
    stashes = on_host(project, "git stash list --format=%H").split()
    log = (project / ".git/logs/HEAD").read_text()
    changes = changes_of(box, project, script)
    assert [(ref.name, ref.before, ref.after) for ref in changes.refs if "@" in ref.name] == [
        (f"refs/stash@{{{at}}}", stashes[at], "") for at in dropped
    ]
    changes.apply(leave=".git/refs/stash")
    assert on_host(project, "git stash list --format=%H").split() == stashes
    changes.apply()
    kept = [stash for at, stash in enumerate(stashes) if at not in dropped]
    assert on_host(project, "git stash list --format=%H").split() == kept
    assert (project / ".git/logs/HEAD").read_text().startswith(log)


def test_a_change_to_the_index_alone_is_listed(box, project):
    on_host(project, "echo host > b; git add b")
    changes = changes_of(box, project, "git reset -q")
    assert (bool(changes), changes.staged, changes.not_in_diff) == (True, ["b"], [])


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("record", ["git commit -qam work", "git add -u"])
def test_an_edit_that_the_host_has_discarded_does_not_land(box, project, moment, record):
    on_host(project, "echo private >> b")
    with box.session(overlay=project) as session:
        in_cell(session, f"echo cell >> a; {record}")
        changes = session.changes()
        on_host(project, "git stash -q")
        changes = session.changes() if moment == "before" else changes
    assert (changes.modified, changes.not_in_diff) == (["a"], ["b"] if moment == "before" else [])
    assert_refused(changes, project, '"b" that is neither')
    on_host(project, "git stash pop -q")
    assert changes.apply() == {}


def test_a_commit_whose_file_the_cell_put_back_does_not_land(box, project):
    changes = changes_of(box, project, f"{COMMIT}; git checkout -q HEAD~ -- a")
    assert (changes.diff(), changes.not_in_diff, changes.refs[0].conflict) == ("", ["a"], True)
    assert_refused(changes, project, '"a" that is neither')
    changes.apply(leave=ONLY_COMMITS)
    assert on_host(project, f"git show {changes.commits[0].id}:a") == "a\ncell\n"


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        (COMMIT, []),
        ("git mv src/deep moved; ln -s a link; chmod +x a; git add a link; git commit -qm work", []),
        ("git commit -qam 'what the host had edited'", []),
        ("git commit -qm 'what the host had staged'", []),
        ("git commit -q --amend -m reworded", []),
        ("git reset -q HEAD~", []),
        ("git rm -q --cached a; git commit -qm untrack", ["a"]),
        (f"{COMMIT}; echo more >> a", ["a"]),
        (f"{COMMIT}; {COMMIT}", ["a"]),
        ("echo 1 > a; git add a; echo 2 > a", ["a"]),
        ("echo cell >> src/deep/two; git stash -q", ["src/deep/two"]),
        ("git checkout -qb topic; git rm -q a; git commit -qm work a; git checkout -q main", ["a"]),
    ],
)
def test_ordinary_work_arrives_and_versions_outside_the_diff_are_named(box, project, script, paths):
    on_host(project, "echo staged >> b; git add b; echo edited | tee -a b src/one")
    changes = changes_of(box, project, script)
    assert (changes.not_in_diff, changes.apply()) == (paths, {})


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(
    ("script", "switch"),
    [(COMMIT, "release"), (COMMIT, "--detach"), ("git branch -f release HEAD~", "release")],
)
def test_nothing_is_applied_if_the_host_has_switched_branch(box, project, moment, script, switch):
    on_host(project, "git branch release")
    with box.session(overlay=project) as session:
        in_cell(session, script)
        changes = session.changes()
        on_host(project, f"git checkout -q {switch}")
        changes = session.changes() if moment == "before" else changes
    assert [ref.conflict for ref in changes.refs] == [moment == "before"]
    assert_refused(changes, project, "has switched")
    on_host(project, "git checkout -q main")
    assert (changes.apply(), on_host(project, "git status --short")) == ({}, "")


def test_a_commit_on_the_branch_that_the_host_switched_to_arrives(box, project):
    on_host(project, "git branch release")
    with box.session(overlay=project) as session:
        on_host(project, "git checkout -q release")
        in_cell(session, COMMIT)
        assert session.changes().apply() == {}
    assert on_host(project, "git status --short; git log -1 --format=%s release") == "work\n"


def test_a_commit_from_an_index_that_is_out_of_date_deletes_nothing(box, project):
    on_host(
        project, "git checkout -qb release; touch new; git add new; git commit -qm new; git checkout -q main"
    )
    with box.session(overlay=project) as session:
        in_cell(session, "cp .git/index saved; mv saved .git/index")
        on_host(project, "git checkout -q release")
        in_cell(session, COMMIT)
        assert_refused(session.changes(), project, '"new" that is neither')


@pytest.mark.root
@pytest.mark.usefixtures("store")
@pytest.mark.parametrize("user", ["root", "ann"])
def test_the_index_has_the_owners_that_an_image_shows(project, user):
    with box_of("base", user=user) as box:
        script = "stat -c '%u %g' .gitignore; od -An -tx1 -j40 -N8 .git/index"
        shown, recorded = sh(box, script, overlay=project).splitlines()
    assert struct.unpack(">II", bytes.fromhex(recorded)) == tuple(map(int, shown.split()))


@pytest.mark.parametrize("hide", [[], ["one"]])
def test_the_index_is_fresh_in_a_new_overlay(project, hide):
    on_host(project, "touch -d @1 a b; git status")
    with agentbox.Sandbox(agentbox.Policy(filesystem={"hide": hide})) as box:
        result = box.exec(["git", "diff-index", "--quiet", "HEAD"], overlay=project).check()
        assert (result.files, bool(result.changes), result.changes.omitted) == ({}, False, {})
        # These two have the same size and time.
        assert box.exec(["sh", "-c", "mv b a; git status -s"], overlay=project).stdout == " M a\n D b\n"


def test_an_edit_in_the_same_second_as_the_index_is_seen(box, project):
    on_host(project, "git config core.trustCtime false; touch -d @9 a; git status; echo x > a")
    on_host(project, "touch -d @9 a .git/index")
    assert box.exec(["git", "status", "--short"], overlay=project).stdout == " M a\n"


@pytest.mark.parametrize("start", ["", "git gc -q"])
def test_a_local_clone_works_and_so_do_hard_links(box, project, start):
    on_host(project, start)
    changes = changes_of(box, project, f"{COMMIT}; git clone -q . copy; git clone -q . again; ln b c")
    assert {"copy/a", "again/a", "c"} <= set(changes.added)
