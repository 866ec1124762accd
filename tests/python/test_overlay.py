"""A host's folder as a copy-on-write workspace, and hidden files."""

import dataclasses
import os
import pickle
import random
import resource
import shutil
import stat
import subprocess

import pytest
from support import IS_ROOT, command

import agentbox

FILES = {
    "a.txt": "1\n2\n3\n",
    "main.py": "own",
    "d/b": "b\n",
    "d/e/c": "c\n",
    "d/.env": "secret",
    ".env": "secret",
    ".git/config": "own",
    ".git/hooks/x": "",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(text)
    return tmp_path / "repo"


def contents(folder):
    def describe(path):
        return (
            os.readlink(path)
            if path.is_symlink()
            else path.is_file() and (path.read_bytes(), path.stat().st_mode & stat.S_IXUSR)
        )

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def edit(box, folder, script):
    return box.exec(["sh", "-ec", script], overlay=folder).check().changes


@pytest.mark.guest
def test_the_folder_changes_only_when_the_changes_are_applied(either_box, folder):
    before = contents(folder)
    source = "import os; open('a.txt', 'a').write('4\\n'); open('main.py', 'a'); open('new', 'w').write('n'); [os.remove('d/' + name) for name in ('.env', 'b', 'e/c')]"
    result = pickle.loads(pickle.dumps(either_box.run(source, overlay=folder).check()))
    changes = result.changes
    assert (changes.added, changes.modified, changes.deleted) == (
        ["new"],
        ["a.txt"],
        ["d/.env", "d/b", "d/e/c"],
    )
    assert (result.files, result.files_deleted) == ({"a.txt": b"1\n2\n3\n4\n", "new": b"n"}, changes.deleted)
    assert "--- a/a.txt\n+++ b/a.txt\n@@ -1,3 +1,4 @@\n 1\n 2\n 3\n+4\n" in changes.diff()
    assert contents(folder) == before
    for _ in range(2):
        assert changes.apply() == {}
        assert sorted(os.listdir(folder)) == [".env", ".git", "a.txt", "d", "main.py", "new"]
        assert contents(folder / "d") == {"e": False}


def test_a_folder_is_deleted_with_all_that_it_holds(box, folder):
    changes = edit(box, folder, "rm -r d")
    assert (changes.deleted, changes.apply()) == (["d/.env", "d/b", "d/e/c"], {})
    assert not (folder / "d").exists()


@pytest.mark.parametrize("seed", range(12))
def test_applying_and_the_diff_both_give_what_the_same_commands_would(box, folder, tmp_path, seed):
    chance = random.Random(seed)
    names = ["a.txt", "d", "d/b", "d/e", "d/e/c", "n", "n/m", "'sp ace\"é'"]
    steps = [
        "rm -rf {0}",
        "mkdir -p {0}",
        "echo x >> {0}",
        "printf y > {0}",
        "chmod u+x {0}",
        "rm -rf {0}; mkdir -p {0}/e; echo z > {0}/e/z",
        "rm -rf {0}; seq {1} > {0}",
        "seq 40 | sed {1}d > {0}",
        "rm -rf {0}; ln -s gone {0}",
    ]
    script = "".join(
        f"({chance.choice(steps).format(chance.choice(names), chance.randint(1, 40))}) || true\n"
        for _ in range(12)
    )
    (folder / "a.txt").write_text("".join(f"{n}\n" for n in range(1, 41) if n % 17))
    direct, patched = (shutil.copytree(folder, tmp_path / name) for name in ("direct", "patched"))
    subprocess.run(["sh", "-c", script], cwd=direct, check=True, capture_output=True)
    changes = edit(box, folder, script)
    assert changes.apply() == {}
    assert contents(folder) == contents(direct)
    subprocess.run(
        ["git", "apply", "--allow-empty"],
        input=changes.diff(),
        text=True,
        cwd=patched,
        check=True,
        env={"GIT_DIR": "none", "PATH": os.defpath},
    )
    by_diff, by_commands = (
        {name: each for name, each in contents(side).items() if each} for side in (patched, direct)
    )
    assert by_diff == by_commands  # A diff has no empty folders.


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("name", ["a.txt", "d/b", "new"])
def test_a_file_that_changed_meanwhile_is_refused_and_nothing_is_written(box, folder, name, moment):
    with box.session(overlay=folder) as session:
        session.exec(["sh", "-c", "echo cell | tee a.txt new main.py; rm d/b"]).check()
        changes = session.changes()
        (folder / name).write_text("the user's")
        changes = session.changes() if moment == "before" else changes
    before = contents(folder)
    with pytest.raises(agentbox.PolicyError, match=f'"{name}" changed meanwhile'):
        changes.apply()
    assert contents(folder) == before


def test_a_session_can_apply_more_than_once(box, folder):
    with box.session(overlay=folder) as session:
        for text in ("one", "two"):
            session.write_file("a.txt", text)
            session.changes().apply()
            assert ((folder / "a.txt").read_text(), len(session.changes())) == (text, 0)


def test_applying_follows_no_link_and_makes_none_that_leads_out(box, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    changes = edit(
        box,
        folder,
        f"echo x > d/new; ln -s {outside} abs; ln -s ../../x d/up; ln -s ../a.txt d/fine; ln -s . dot; ln -s dot/.. sly",
    )
    (folder / "d").rename(tmp_path / "d")
    (folder / "d").symlink_to(outside)
    with pytest.raises(agentbox.PolicyError, match="in the way"):
        changes.apply()
    (folder / "d").unlink()
    (tmp_path / "d").rename(folder / "d")
    assert sorted(changes.apply()) == ["abs", "d/up", "sly"]
    assert (os.listdir(outside), (folder / "d/fine").read_text()) == ([], FILES["a.txt"])


def test_set_id_bits_are_dropped_and_git_is_not_armed(box, folder):
    (folder / "a.txt").chmod(0o600)
    script = "touch new; chmod 6755 new a.txt; mkdir s; echo x | tee .git/config .git/hooks/pre-commit .git/commondir s/.git; rm .git/hooks/x"
    changes = edit(box, folder, script)
    assert sorted(changes.apply()) == [
        ".git/commondir",
        ".git/config",
        ".git/hooks/pre-commit",
        ".git/hooks/x",
        "s/.git",
    ]
    assert [(folder / name).stat().st_mode & 0o7700 for name in ("new", "a.txt")] == [0o700] * 2
    assert ((folder / "a.txt").stat().st_mode & 0o77, (folder / ".git/config").read_text()) == (0, "own")
    assert changes.apply(git_settings=True) == {}
    assert (folder / ".git/config").read_text() == "x\n"


def test_a_new_bare_repository_is_not_armed(box, folder):
    changes = edit(
        box,
        folder,
        "mkdir -p bare/hooks app/hooks; touch bare/HEAD bare/config bare/hooks/update app/config app/hooks/a",
    )
    assert sorted(changes.apply()) == ["bare/config", "bare/hooks/update"]
    assert sorted(os.listdir(folder / "app")) == ["config", "hooks"]


def test_an_apply_that_is_cut_short_loses_nothing(box, folder):
    changes = edit(box, folder, "rm d/b; echo new > a.txt; head -c 99999 /dev/zero > z")
    before = contents(folder)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9999, limit[1]))
    try:
        with pytest.raises(agentbox.HostError, match="too large"):
            changes.apply()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert contents(folder) == before
    changes.apply()
    assert (folder / "z").stat().st_size == 99999


def test_a_large_folder_is_not_copied_and_keeps_its_owner(folder):
    with (folder / "large").open("w") as large:
        large.truncate(1 << 30)
    if IS_ROOT:
        subprocess.run(["chown", "-R", "1234:5678", folder], check=True)
    folder.chmod(0o700)
    with agentbox.Sandbox(agentbox.Policy(limits={"disk": "1M"})) as box:
        edit(box, folder, "test $(stat -c %s large) = 1073741824; echo x | tee a.txt d/new").apply()
    assert len({(path.stat().st_uid, path.stat().st_gid) for path in folder.rglob("*")}) == 1


def test_a_branch_of_an_overlay(box, folder):
    with box.session(overlay=folder) as session:
        assert session.exec(["sh", "-c", "rm -r a.txt d; mkdir d; echo n > d/n"]).files == {"d/n": b"n\n"}
        with session.branch() as other:
            assert other.changes() == session.changes()
            assert other.exec(["ls", "-A", "d"]).stdout == "n\n"


@pytest.mark.guest
@pytest.mark.parametrize(
    ("patterns", "shown"), [([], 2), ([".env"], 0), (["/.env"], 1), (["*/.e*"], 1), (["d"], 1)]
)
def test_patterns_hide_files_in_overlays_and_inputs(folder, patterns, shown):
    with agentbox.Sandbox(agentbox.Policy(filesystem={"hide": patterns})) as box:
        for place in ({"overlay": folder}, {"read": f"{folder}:/data", "cwd": "/data"}):
            found = box.exec(["sh", "-c", "find . -name .env; cat .env d/.env a.txt"], **place).stdout
            assert (found.count(".env"), found.count("secret"), found.endswith("3\n")) == (shown, shown, True)


def test_a_hidden_file_is_neither_replaced_nor_shown_by_the_diff(folder):
    with agentbox.Sandbox(agentbox.Policy(filesystem={"hide": ".env"})) as box:
        changes = edit(box, folder, "echo new > .env; rm -r d")
        with pytest.raises(agentbox.PolicyError, match="also hidden"):
            box.run("", read=folder / ".env")
    assert ("secret" in changes.diff(), list(changes.omitted)) == (False, [".env"])
    assert ".env" in changes.apply()
    assert [(folder / name).read_text() for name in (".env", "d/.env")] == ["secret"] * 2


def test_bad_requests_are_refused(box, session, folder):
    for action, says in [
        (lambda: box.run("", overlay=folder / "a.txt"), "not a folder"),
        (lambda: box.session(overlay=folder / "missing"), "does not exist"),
        (lambda: session.run("", overlay=folder), "when it is opened"),
        (session.changes, "no overlay"),
        (lambda: agentbox.Policy(filesystem={"hide": "**/x"}), "not a pattern"),
    ]:
        with pytest.raises(agentbox.PolicyError, match=says):
            action()


def test_the_command_shows_a_harmless_diff_and_applies_on_request(folder):
    arguments = ["--overlay", folder, "--", "sh", "-c", r"printf '\033[2J\n' > a.txt"]
    assert "+\\x1b[2J\n" in command("exec", *arguments).stderr
    assert (folder / "a.txt").read_text() == FILES["a.txt"]
    assert command("exec", "--apply", *arguments).returncode == 0
    assert (folder / "a.txt").read_text() == "\x1b[2J\n"


@pytest.mark.parametrize(
    "move", ["mv d/b \"$(printf '\\351')\"", "mv d/b z; truncate -s 200M z", "mv d/b .git/hooks/b"]
)
def test_a_file_that_was_moved_to_a_name_that_is_left_out_is_kept(box, folder, move):
    assert len(edit(box, folder, move).apply()) == 2
    assert (folder / "d/b").read_text() == "b\n"


def test_what_a_branch_applied_and_a_swapped_folder_are_conflicts(box, folder):
    (folder / "other").mkdir()
    (folder / "other/b").write_text("precious")
    with box.session(overlay=folder) as session, session.branch() as branch:
        session.write_file("a.txt", "one")
        session.changes().apply()
        branch.exec(["sh", "-c", "echo two | tee a.txt d/b new"]).check()
        (folder / "d").rename(folder / "old")
        (folder / "other").rename(folder / "d")
        changes = branch.changes()
    assert [change.path for change in changes if change.conflict] == ["a.txt", "d/b"]
    assert sorted(changes.apply(leave=["a.txt", "/d"])) == ["a.txt", "d/b"]
    assert [(folder / name).read_text() for name in ("a.txt", "d/b", "new")] == ["one", "precious", "two\n"]


def test_a_link_that_a_nul_would_cut_short_is_left_alone(box, tmp_path):
    changes = box.exec(["ln", "-s", "inside", "link"], overlay=tmp_path).changes
    [link] = changes.files
    changes.files[0] = dataclasses.replace(link, after=dataclasses.replace(link.after, data=b"..\0a"))
    assert "lead out" in changes.apply()["link"]
    assert not list(tmp_path.iterdir())


def test_a_flood_of_lines_is_not_compared(box, tmp_path):
    changes = box.run("open('a', 'w').write('\\n' * 1_000_001)", overlay=tmp_path).changes
    assert changes.diff(binary=False).endswith("Binary files /dev/null and b/a differ\n")


def test_the_command_applies_only_a_success_and_can_leave_names(tmp_path):
    def run(script, *flags):
        ran = command("exec", "--overlay", tmp_path, "--apply", *flags, "--", "sh", "-c", script)
        return ran, sorted(os.listdir(tmp_path))

    for ending in "exit 1", "kill -9 $$":
        ran, names = run(f"echo half >a; {ending}")
        assert names == [] and "+half" in ran.stderr and "did not succeed" in ran.stderr
    assert run("touch a b c", "--leave", "a", "--leave", "c")[1] == ["b"]


@pytest.mark.parametrize("lines", [15_000, 20_000, 25_000])
def test_a_diff_with_too_many_edits_to_search_for_still_applies(box, tmp_path, lines):
    def text(seed, count):
        return "".join(random.Random(seed).choices([f"{n}\n" for n in range(50)], k=count))

    (tmp_path / "f").write_text(text(1, 20_000))
    changes = box.exec(["sh", "-c", "cat > f"], input=text(2, lines), overlay=tmp_path).changes
    subprocess.run(["patch", "-p1", "--fuzz=0"], input=changes.diff().encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "f").read_text() == text(2, lines)


def test_git_reads_a_diff_that_names_a_binary_file(box, tmp_path):
    (tmp_path / "a").write_bytes(b"\0")
    (tmp_path / "b").write_text("old\n")
    diff = box.exec(["sh", "-c", "echo >>a; echo new >b"], overlay=tmp_path).changes.diff(binary=False)
    subprocess.run(["git", "apply", "--exclude=a"], input=diff, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "b").read_text() == "new\n"
