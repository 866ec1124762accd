"""Files that git ignores are named, are in no diff, and are applied only if asked."""

import json
import os
import pickle
import random
import subprocess
import sys

import pytest
from git_projects import changes_of, in_cell, make_project, on_host
from support import command

import agentbox

BUILD = "echo edit > a; mkdir -p build/x; echo o > build/x/a.o; ln -s x build/link; echo log > run.log"
BUILT = ["build/link", "build/x/a.o", "run.log"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch)


def paths(changes):
    return [change.path for change in changes]


@pytest.mark.parametrize(
    "copy", [lambda changes: changes, lambda changes: pickle.loads(pickle.dumps(changes))]
)
def test_they_are_named_and_applied_only_if_asked(box, project, copy):
    result = box.exec(["sh", "-ec", f"{BUILD}; git status"], overlay=project)
    changes = copy(result.changes)
    assert (paths(changes), changes.ignored, changes.folders_added) == (["a"], BUILT, [])
    assert changes.diff().count("diff --git") == 1
    assert sorted(result.files) == ["a", "build/x/a.o", "run.log"]
    assert changes.apply() == {}
    assert sorted(os.listdir(project)) == [".git", ".gitignore", "a", "b", "src"]
    assert changes.apply(ignored=True) == {}
    assert on_host(project, "cat a build/link/a.o run.log") == "edit\no\nlog\n"


@pytest.mark.parametrize("seed", range(25))
def test_the_rules_are_gits_own(box, project, seed):
    chance = random.Random(seed)
    names = ["x", "y", "x.o", "k.o", "sp ace", "#h", "!n"]
    patterns = [
        "x",
        "y",
        "*",
        "*.o",
        "k.o",
        "x/",
        "y/",
        "/x",
        "/y/",
        "x/*",
        "x/**",
        "**/y",
        "x/**/k.o",
        "y/x",
    ]
    patterns += ["*/", "?", "[xk].o", "sp ace ", r"\#h", "#h", r"\!n", "*/x.o", "y/*.o", "", "x\r", "**"]

    def rules():
        lines = [
            chance.choice(["", "", "!"]) + each for each in chance.sample(patterns, chance.randint(1, 5))
        ]
        return "\n".join(lines) + chance.choice(["", "\n"])

    folders = ["", "x/", "y/", "x/y/", "y/x/"]
    files = {folder + name: "1" for folder in folders for name in names if f"{folder}{name}/" not in folders}
    files |= {f"{folder}.gitignore": rules() for folder in chance.sample(folders, 3)}
    (project / ".git/info/exclude").write_text(rules())
    (project.parent / ".config/git").mkdir(parents=True)
    (project.parent / ".config/git/ignore").write_text(rules())
    changes = box.exec(["true"], files=files, overlay=project).changes
    assert changes.apply(ignored=True) == {}
    assert changes.ignored == sorted(
        on_host(project, "git ls-files -zoi --exclude-standard").split("\0")[:-1]
    )


def test_the_users_own_file_of_rules_can_be_anywhere(box, project):
    on_host(project, "echo '*.swp' > ~/rules; git config --global core.excludesFile '~/rules'")
    assert changes_of(box, project, "touch a.swp").ignored == ["a.swp"]


def test_a_folder_that_ignores_itself_is_neither_made_nor_deleted(box, project):
    on_host(project, "mkdir .cache; echo '*' > .cache/.gitignore; echo 1 > .cache/old")
    changes = changes_of(
        box, project, "rm -r .cache; mkdir -p .venv/bin .venv/empty; echo '*' > .venv/.gitignore"
    )
    assert (paths(changes), changes.ignored) == ([], [".cache/.gitignore", ".cache/old", ".venv/.gitignore"])
    changes.apply()
    assert ((project / ".venv").exists(), (project / ".cache/old").exists()) == (False, True)
    changes.apply(ignored=True)
    assert ((project / ".venv/empty").exists(), (project / ".cache").exists()) == (True, False)


@pytest.mark.parametrize(
    "hide",
    [
        "echo '*' > .gitignore",
        "echo '*' > src/.gitignore",
        "echo '*' >> .git/info/exclude",
        "git rm -qr --cached src; echo src >> .gitignore",
        "git init -q src; echo '*' > src/.gitignore",
        "echo '*' > src/.gitignore; echo damaged > .git/index",
    ],
)
def test_whatever_the_cell_does_to_the_rules_only_what_is_in_the_diff_is_applied(box, project, hide):
    changes = changes_of(box, project, f"{hide}; echo changed | tee src/one src/new; rm src/deep/two")
    changes.apply()
    assert {"src/one", "src/deep/two"} <= set(paths(changes))
    assert (project / "src/new").exists() == ("b/src/new" in changes.diff()) != ("src/new" in changes.ignored)


@pytest.mark.parametrize(
    "index", ["", "git update-index --split-index", "git update-index --index-version 4"]
)
def test_a_tracked_file_is_never_ignored(box, project, index):
    on_host(project, f"{index}\necho 1 > old.log; git add -f old.log; git commit -qm log")
    script = "echo 2 > old.log; mkdir build; echo 3 | tee build/kept build/other; git add -f build/kept"
    changes = changes_of(box, project, script)
    assert (paths(changes), changes.ignored) == (["build/kept", "old.log"], ["build/other"])
    assert changes.apply() == {}
    assert on_host(project, "git status --short") == "A  build/kept\n M old.log\n"


def test_an_overlay_of_a_subfolder_or_a_worktree_has_the_repositorys_rules(box, project):
    on_host(project, "echo /src/secret > .git/info/exclude; touch src/t.log; git add -f src/t.log")
    changes = changes_of(box, project / "src", "echo 1 | tee new secret a.log t.log")
    assert (paths(changes), changes.ignored) == (["new", "t.log"], ["a.log", "secret"])
    on_host(project, "git worktree add -q ../tree")
    changes = changes_of(box, project.parent / "tree", "touch new a.log src/secret")
    assert (paths(changes), changes.ignored) == (["new"], ["a.log", "src/secret"])


def test_an_overlay_of_an_ignored_folder_or_of_no_repository_ignores_nothing(box, project, tmp_path):
    for folder in project / "build/work", tmp_path / "plain":
        folder.mkdir(parents=True)
        assert changes_of(box, folder, "echo '*' > .gitignore; touch a.log").added == [".gitignore", "a.log"]


def test_a_clone_in_an_ignored_folder_is_ignored_unless_it_is_the_hosts(box, project):
    on_host(project, "git clone -q . build/own")
    changes = changes_of(
        box, project, "git clone -q --no-local . build/new; echo 2 | tee build/own/a build/new/a"
    )
    assert (paths(changes), changes.refs, changes.omitted) == (["build/own/a"], [], {})
    assert {"build/new/.git", "build/new/a"} <= set(changes.ignored)
    assert list(changes.apply(ignored=True)) == ["build/new/.git"]


def test_a_file_that_is_moved_to_an_ignored_name_is_not_lost(box, project):
    on_host(project, "echo untracked > notes; echo edited > b")
    changes = changes_of(box, project, "mkdir build; mv a b notes build")
    assert sorted(changes.apply()) == ["b", "notes"]  # Git can bring back the third.
    assert on_host(project, "test ! -e a; cat b notes") == "edited\nuntracked\n"
    assert changes.apply(ignored=True) == {}
    assert on_host(project, "test ! -e notes; cat build/notes") == "untracked\n"


def test_an_ignored_file_in_the_way_of_the_work_is_in_the_diff(box, project):
    on_host(project, "touch src/deep/old.log")
    changes = changes_of(box, project, "rm -r src/deep; echo file > src/deep")
    assert (changes.deleted, changes.apply()) == (["src/deep/old.log", "src/deep/two"], {})


def test_a_conflict_in_an_ignored_file_matters_only_if_it_is_asked_for(box, project):
    changes = changes_of(box, project, BUILD)
    (project / "run.log").write_text("the host's")
    assert changes.apply() == {}
    with pytest.raises(agentbox.PolicyError, match=r"run\.log"):
        changes.apply(ignored=True)


def test_rules_that_cannot_be_read_hide_nothing(box, project):
    changes = changes_of(box, project, "yes '*.txt' | head -c 2000000 > src/.gitignore; touch src/a.txt")
    assert changes.added == ["src/.gitignore", "src/a.txt"]
    assert "over 1 MiB" in changes.omitted[".git/info/exclude"]


def test_they_survive_a_branch_and_a_saved_workspace(box, project, tmp_path):
    with box.session(overlay=project) as session, box.session(overlay=project) as restored:
        in_cell(session, BUILD)
        session.save(tmp_path / "saved.tar")
        restored.restore(tmp_path / "saved.tar")
        with session.branch() as branch:
            assert branch.changes().ignored == restored.changes().ignored == BUILT
        restored.changes().apply(ignored=True)
        assert (restored.changes().ignored, (project / "run.log").read_text()) == ([], "log\n")


def test_the_command(project):
    def run(*flags):
        return command("exec", "--overlay", project, *flags, "--", "sh", "-c", BUILD)

    assert json.loads(run("--json").stdout)["changes"]["ignored"] == BUILT
    ran = run("--apply")
    assert (ran.returncode, (project / "build").exists()) == (0, False)
    assert "git ignores 3 of the changed files (build/, run.log)" in ran.stderr
    assert (run("--apply", "--ignored").returncode, (project / "run.log").exists()) == (0, True)


def test_large_output_is_not_held_in_memory_and_does_not_crowd_out_the_work(project):
    source = """if True:
        import sys, agentbox
        script = '''mkdir build; for n in 1 2 3 4; do yes $n | head -c 60M > build/$n; done
            ln build/4 build/5; yes work | head -c 20M > z; rm b'''
        with agentbox.Sandbox(agentbox.Policy(limits={"disk": "270M"})) as box:
            result = box.exec(["sh", "-ec", script], overlay=sys.argv[1]).check()
        changes = result.changes
        print(changes.added, changes.deleted, changes.omitted, len(changes.ignored), list(result.files))
        skipped = changes.apply()
        # ru_maxrss would start from the peak of the process that started this one.
        print(skipped, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 200_000)
        print(changes.apply(ignored=True))
    """
    printed = subprocess.check_output([sys.executable, "-c", source, project], text=True)
    assert printed == "['z'] ['b'] {} 5 ['z']\n{} True\n{'build/5': 'too large'}\n"
    on_host(project, "test ! -e b; for n in 1 4; do yes $n | head -c 60M | cmp - build/$n; done")


def test_very_many_ignored_files_do_not_crowd_out_the_work(project):
    script = "mkdir build; cd build; seq 101000 | xargs touch; cd ..; echo work > z; rm b"
    with agentbox.Sandbox(agentbox.Policy(preset="large", observe={"enabled": False})) as box:
        changes = changes_of(box, project, script)
    assert (paths(changes), len(changes.ignored), changes.apply()) == (["b", "z"], 101_000, {})
