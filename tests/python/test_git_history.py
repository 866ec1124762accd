"""Commits, refs and the index, from a cell to the host."""

import json
import pickle
import random
import shutil
import threading

import pytest
from git_projects import changes_of, in_cell, make_project, on_host
from support import command

import agentbox

COMMIT = "echo cell >> a; git commit -qam work"
DESCRIBE = """git for-each-ref; cat .git/HEAD; git ls-files --stage; git status --short
    git stash list --format='%H %gs'"""
CHECK = "git fsck --strict --no-dangling 2>&1"


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch)


def moves(changes):
    return {ref.name: ref.conflict for ref in changes.refs}


def test_a_commit_is_listed_and_arrives(box, project):
    old = on_host(project, "git rev-parse HEAD").strip()
    changes = pickle.loads(
        pickle.dumps(changes_of(box, project, f"{COMMIT}; git commit -q --amend -m 'Do it'"))
    )
    assert ([change.path for change in changes], changes.apply(), changes.apply()) == (["a"], {}, {})
    new, author = on_host(project, "git log -1 --format='%H%n%an <%ae>'").splitlines()
    assert changes.commits == [agentbox.GitCommit(".git", new, author, "Do it")]
    assert changes.refs == [agentbox.GitRef(".git", "refs/heads/main", old, new, False)]
    assert on_host(project, f"{CHECK}; git status --short; git show -s --format=%s HEAD@{{1}}") == "work\n"


STEPS = [
    "echo {n} >> a; git commit -qam c{n}",
    "echo {n} > new{n}; git add new{n}",
    "git commit -q --amend --allow-empty -m amended{n}",
    "git checkout -qb topic/{n}",
    "git checkout -q main",
    "git checkout -q --detach",
    "git branch -D old/x; git branch old",
    "git branch -D packed; git branch packed/{n}",
    "git tag -a v{n} -m tag",
    "git tag -d v",
    "echo {n} >> b; git stash -q",
    "git stash drop -q 'stash@{{1}}'",
    "git stash pop -q",
    "git gc -q --prune=now",
    "git pack-refs --all",
    "git reset -q --hard HEAD~",
    "git rebase -qf HEAD~ || git rebase --abort",
    "git mv src moved{n}",
    "git rm -q --cached b",
    "touch later{n}; git add -N later{n}",
]


@pytest.mark.parametrize("seed", range(10))
def test_the_host_ends_up_with_the_cells_repository(box, project, seed):
    chance = random.Random(seed)
    on_host(
        project,
        "git branch packed; git tag -a v -m v; git gc -q; git branch old/x; echo s >> b; git stash -q",
    )
    with box.session(overlay=project) as session:
        for turn in range(3):
            known = set(on_host(project, "git rev-list --all; git stash list --format='%H %P'").split())
            for number, step in enumerate(chance.sample(STEPS, 4)):
                session.exec(["sh", "-ec", step.format(n=f"{turn}{number}")])
            expected = in_cell(session, DESCRIBE)
            changes = session.changes()
            on_host(project, "git gc -q" if turn == 2 and seed % 2 else "git status")
            assert changes.apply() == {}
            assert on_host(project, DESCRIBE) == expected
            assert on_host(project, CHECK) == ""
            now = set(on_host(project, "git rev-list --all; git stash list --format='%H %P'").split())
            assert {commit.id for commit in changes.commits} == now - known
            assert not session.changes()


@pytest.mark.parametrize(
    ("script", "status"),
    [("echo cell >> a; git status", " M a\n"), ("echo cell >> a; git add a", "M  a\n"), (COMMIT, "")],
)
def test_git_status_on_either_side_is_no_conflict(box, project, script, status):
    refresh = "touch -d @{} b; git status"
    with box.session(overlay=project) as session:
        in_cell(session, f"{refresh.format(1)}; {script}")
        on_host(project, refresh.format(2))
        changes = session.changes()
        on_host(project, f"{refresh.format(3)}; git gc -q")
        assert changes.apply() == {}
        assert on_host(project, "git status --short") == status


def test_git_status_in_the_cell_is_no_conflict_with_the_hosts_commits(box, project):
    with box.session(overlay=project) as session:
        on_host(project, "echo 1 > b; git commit -qam one")
        in_cell(session, "touch src/one; git status; echo cell > a")
        on_host(project, "echo 2 > b; git commit -qam two")
        assert session.changes().apply() == {}
    assert on_host(project, "git status --short") == " M a\n"


def test_refs_that_the_host_packs_meanwhile_can_still_be_moved_and_deleted(box, project):
    on_host(project, "git branch gone; git branch kept")
    with box.session(overlay=project) as session:
        on_host(project, "git pack-refs --all")
        in_cell(session, f"git branch -D gone; {COMMIT}; git pack-refs --all")
        changes = session.changes()
    assert (moves(changes), changes.apply()) == ({"refs/heads/gone": False, "refs/heads/main": False}, {})
    assert on_host(project, "git branch --format='%(refname:short) %(subject)'") == "kept second\nmain work\n"


def test_what_the_host_has_staged_stays(box, project):
    changes = changes_of(box, project, COMMIT)
    on_host(project, "echo host > b; git add b; git branch other")
    assert changes.apply() == {}
    assert on_host(project, "git status --short; git log -1 --format=%s") == "M  b\nwork\n"


def test_two_versions_staged_for_one_file_are_a_conflict(box, project):
    changes = changes_of(box, project, "git rm -q --cached b")
    on_host(project, "echo host > b; git add b")
    with pytest.raises(agentbox.PolicyError, match=r"\.git/index"):
        changes.apply()


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize(("start", "ref"), [("", "refs/heads/main"), ("git checkout -qb topic", "HEAD")])
def test_nothing_is_applied_if_the_hosts_branch_has_moved(box, project, moment, start, ref):
    with box.session(overlay=project) as session:
        in_cell(session, f"{start}\n{COMMIT}")
        changes = session.changes()
        on_host(project, "echo host > b; git commit -qam host; git gc -q")
        changes = session.changes() if moment == "before" else changes
    assert moves(changes)[ref] == (moment == "before")
    before = on_host(project, DESCRIBE)
    with pytest.raises(agentbox.PolicyError, match=f".git/{ref}"):
        changes.apply()
    assert on_host(project, DESCRIBE) == before
    changes.apply(leave=[f".git/{ref}", ".git/index", "/a"])
    assert on_host(project, f"git merge -q --no-edit {changes.commits[0].id}; cat a b") == "a\ncell\nhost\n"


@pytest.mark.parametrize("host_acts", ["never", "before the save", "after"])
def test_a_saved_workspace_and_a_branch_keep_commits_and_conflicts(box, project, tmp_path, host_acts):
    move = "echo host > b; git commit -qam host"
    with box.session(overlay=project) as session:
        in_cell(session, COMMIT)
        on_host(project, move if host_acts == "before the save" else "")
        session.save(tmp_path / "saved.tar")
    on_host(project, move if host_acts == "after" else "git status; git gc -q")
    with box.session(overlay=project) as session:
        session.restore(tmp_path / "saved.tar")
        with session.branch() as branch:
            changes = branch.changes()
    assert [commit.subject for commit in changes.commits] == ["work"]
    assert moves(changes) == {"refs/heads/main": host_acts != "never"}
    if host_acts == "never":
        assert changes.apply() == {}
        assert on_host(project, f"{CHECK}; git status --short; git log -1 --format=%s") == "work\n"


def test_restoring_does_not_undo_the_hosts_later_commit(box, project, tmp_path):
    with box.session(overlay=project) as session:
        in_cell(session, "git gc -q; git branch mine; echo cell > a; git add a")
        session.save(tmp_path / "saved.tar")
    on_host(project, "echo host > b; git commit -qam host; git tag later; git gc -q")
    with box.session(overlay=project) as session:
        session.restore(tmp_path / "saved.tar")
        changes = session.changes()
    assert (moves(changes), changes.apply()) == ({"refs/heads/mine": False}, {})
    assert on_host(project, "git status --short; git log -1 --format=%s later") == "M  a\nhost\n"


def test_a_copy_of_the_changes_can_be_applied_in_place_of_the_sessions(box, project):
    with box.session(overlay=project) as session:
        for _ in range(2):
            in_cell(session, COMMIT)
            assert pickle.loads(pickle.dumps(session.changes())).apply() == {}
    assert on_host(project, "git status --short; git log --format=%s -2") == "work\nwork\n"


@pytest.mark.parametrize("kind", ["--depth 1", "--shared", "--sparse"])
def test_other_kinds_of_clone(box, project, kind):
    source = project if kind == "--shared" else f"file://{project}"
    on_host(project, f"git clone -q {kind} {source} ../clone")
    clone = project.parent / "clone"
    changes = box.exec(["sh", "-ec", COMMIT], overlay=clone, read=project).check().changes
    assert (len(changes.commits), changes.apply()) == (1, {})
    assert on_host(clone, f"{CHECK}; git status --short; git log -1 --format=%s") == "work\n"


def test_a_repository_with_sha256(box, tmp_path, monkeypatch):
    project = make_project(tmp_path, monkeypatch, "--object-format=sha256")
    on_host(project, "git gc -q")
    changes = changes_of(box, project, f"printf '\\0' > binary; git add .; {COMMIT}")
    on_host(project, "git apply --check", input=changes.diff())
    assert (len(changes.commits), changes.apply()) == (1, {})
    assert on_host(project, f"{CHECK}; git status --short; git log -1 --format=%s") == "work\n"


def test_a_commit_in_a_submodule(box, project):
    on_host(project, "git -c protocol.file.allow=always submodule -q add $PWD lib/sub; git commit -qm sub")
    changes = changes_of(box, project, f"cd lib/sub; {COMMIT}; touch x.log; cd ../..; git commit -qam update")
    assert [(commit.repository, commit.subject) for commit in changes.commits] == [
        (".git", "update"),
        (".git/modules/lib/sub", "work"),
    ]
    assert (changes.modified, changes.ignored, changes.apply()) == (["lib/sub/a"], ["lib/sub/x.log"], {})
    assert on_host(project, f"git status --short; cd lib/sub; {CHECK}; git log -1 --format=%s") == "work\n"


@pytest.mark.parametrize(
    "make", ["git init -q new; cd new; touch a; git add a", "git clone -q --no-local . new; cd new"]
)
def test_a_repository_that_the_cell_makes_arrives_without_its_settings(box, project, make):
    changes = changes_of(box, project, f"{make}; {COMMIT}")
    assert (".git/" in changes.diff(), changes.commits[0].subject) == (False, "work")
    assert sorted(changes.apply()) == ["new/.git/config", "new/.git/info/exclude"]
    assert on_host(project / "new", f"{CHECK}; git status --short; git log -1 --format=%s") == "work\n"


def test_nothing_else_of_git_is_applied(box, project):
    script = f"""{COMMIT}; git config alias.x y; git replace HEAD~2 HEAD; cd .git; mkdir rebase-merge
        echo | tee hooks/pre-push info/attributes objects/info/alternates rebase-merge/git-rebase-todo shallow"""
    listing = "find .git -type f ! -path '*/objects/pack/*' | sort; cat .git/config"
    before = on_host(project, listing)
    changes = changes_of(box, project, script)
    assert [change.path for change in changes.git_settings] == [
        ".git/config",
        ".git/hooks/pre-push",
        ".git/info/attributes",
    ]
    assert (len(changes.apply()), moves(changes)) == (7, {"refs/heads/main": False})
    assert on_host(project, listing) == before


OBJECT = "path() { echo .git/objects/$(git rev-parse $1 | sed 's,..,&/,'); }"
TREE = "git hash-object -w --literally -t tree --stdin"


@pytest.mark.parametrize(
    ("script", "says"),
    [
        (f"{COMMIT}; cp -f $(path HEAD:b) $(path HEAD:a)", "missing or damaged"),
        (f"{COMMIT}; rm -f $(path HEAD:a)", "missing or damaged"),
        (
            f"{COMMIT}; git gc -q; chmod u+w .git/objects/pack/*; truncate -s 99 .git/objects/pack/*.pack",
            "damaged",
        ),
        ("git rev-parse HEAD:a > .git/refs/heads/x", "is no commit"),
        (f"git tag x $(printf '100644 .Git\\0%020d' 0 | {TREE})", "malformed"),
        (f"git tag x $(printf 'cut short' | {TREE})", "malformed"),
        ("echo 'ref: ../config' > .git/HEAD", "malformed"),
        ("echo text > .git/refs/heads/x", "malformed"),
        ("ln -s main .git/refs/heads/x", "a link"),
        ("echo text > .git/index", "malformed"),
        ("rm -rf .git", "removed"),
        ("rm -rf .git; git init -q", "removed"),
    ],
)
def test_a_damaged_repository_is_left_out_and_the_files_are_applied(box, project, script, says):
    shutil.copytree(project / ".git", project.parent / "before")
    changes = changes_of(box, project, f"{OBJECT}; {script}; rm b")
    assert (changes.commits, changes.refs, list(changes.apply())) == ([], [], [".git"])
    assert says in changes.omitted[".git"]
    on_host(project, "test ! -e b; diff -r .git ../before")


def test_the_hosts_objects_are_never_replaced_or_deleted(box, project):
    changes = changes_of(
        box, project, f"{OBJECT}; {COMMIT}; cp -f $(path HEAD:a) $(path HEAD:b); rm -f $(path HEAD~:a)"
    )
    assert changes.apply() == {}
    assert on_host(project, f"{CHECK}; git show HEAD:b HEAD~:a") == "b\na\n"


def test_the_cells_index_cannot_hide_an_edit_from_the_hosts_git(box, project):
    script = "echo 1 | tee a b; git add a b; git update-index --assume-unchanged a; git update-index --skip-worktree b"
    changes_of(box, project, f"{script}; echo 2 | tee a b").apply()
    assert on_host(project, "git status --short") == "MM a\nMM b\n"


def test_applying_waits_for_gits_lock_and_clears_its_own(box, project):
    changes, lock = changes_of(box, project, COMMIT), project / ".git/index.lock"
    lock.write_text("git's")
    with pytest.raises(agentbox.PolicyError, match="git is busy"):
        changes.apply()
    assert on_host(project, "cat a .git/index.lock") == "a\ngit's"
    (project / ".git/refs/heads/main.lock").write_text("agentbox is applying changes\n")  # As after a kill.
    threading.Timer(0.05, lock.unlink).start()
    assert (changes.apply(), list(project.rglob("*.lock"))) == ({}, [])


def test_the_command_lists_them_and_keeps_what_it_cannot_apply(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    arguments = ["--overlay", project, "--", "sh", "-c", f"{COMMIT}; echo kept > a.log"]
    listed = json.loads(command("exec", "--json", *arguments).stdout)["changes"]
    assert (listed["commits"][0]["subject"], listed["refs"][0]["name"]) == ("work", "refs/heads/main")
    noted = command("exec", "--diff", tmp_path / "work.diff", *arguments).stderr
    assert "new commit" in noted and "refs/heads/main goes from" in noted
    [kept] = (tmp_path / "agentbox/kept").iterdir()
    recover = f"cp -r {kept}/git/. .; git merge -q $(cut -d ' ' -f 2 {kept}/refs); cat a {kept}/ignored/a.log"
    assert on_host(project, recover) == "a\ncell\nkept\n"
