"""A folder of `write` while the program runs, with a person at work in it too."""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, PATIENCE, eventually
from test_write import contents, random_commands


class Sitting:
    """`agentbox exec --write . -- sh`, which is given one script at a time."""

    def __init__(self, folder: Path, *flags: str | Path) -> None:
        self.folder = folder
        self.marks = 0
        self.process = subprocess.Popen(
            [COMMAND, "exec", "--write", ".", "--set", 'filesystem.hide=["*.key"]', *flags, "--", "sh"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.run("true")

    def run(self, script: str) -> str:
        print(f"{{ {script}\n}} 2>&-; echo; echo over", file=self.process.stdin, flush=True)
        return "".join(iter(lambda: self.process.stdout.readline() or "over\n", "over\n"))[:-1]

    def sees(self, script: str, expected: str) -> None:
        eventually(lambda: self.run(script) == expected)

    def await_rounds(self) -> None:
        """Returns when a file has gone to the host and has been removed there again."""
        self.run(": >mark")
        eventually((self.folder / "mark").exists)
        self.run("rm mark")
        eventually(lambda: not (self.folder / "mark").exists())

    def end(self) -> str:
        """Returns what the command says, apart from a warning about this host."""
        said = self.process.communicate(timeout=PATIENCE)[1]
        return re.sub(r"agentbox: warning: .*\n(  .*\n)*", "", said)


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


@pytest.fixture
def sit(out):
    sittings = []
    yield lambda *flags: sittings.append(Sitting(out, *flags)) or sittings[-1]
    for sitting in sittings:
        with sitting.process:
            sitting.process.kill()


def save(path, text):
    """As an editor does."""
    path.with_name("saving~").write_text(text)
    path.with_name("saving~").replace(path)


def shows(folder, expected):
    def matches():
        try:
            return contents(folder) == expected
        except FileNotFoundError:
            return False

    eventually(matches)


def test_changes_arrive_while_a_call_or_step_runs(box, out):
    (out / "old").write_text("old")
    script = "cd /out; mkdir -p a/b; mv old a/b/new; read line; rm -r a; echo 2 >b; cat"
    with box.session(write=f"{out}:/out") as session:
        process = session.spawn(["sh", "-c", script])
        shows(out, {"a/b/new": "old"})
        process.write("\n")
        shows(out, {"b": "2\n"})


def test_an_open_file_arrives_only_as_long_as_it_grows(sit, out):
    (out / "notes").write_text("the old text")
    cell = sit()
    cell.run("exec 3>notes 4>log; printf half >&3; echo 1 >&4")
    shows(out, {"notes": "the old text", "log": "1\n"})
    cell.run("echo 2 >&4")
    shows(out, {"notes": "the old text", "log": "1\n2\n"})
    cell.run("printf ' and half' >&3; exec 3>&-")
    shows(out, {"notes": "half and half", "log": "1\n2\n"})


def test_no_part_of_a_secret_arrives_before_the_rest_is_written(sit, out, monkeypatch):
    monkeypatch.setenv("TOKEN", "made-up-0123456789")
    cell = sit("--set", "secrets.TOKEN.from_env=TOKEN", "--set", "secrets.TOKEN.file=true")
    cell.run("exec 3>file; head -c 17 /config/TOKEN >&3")
    cell.await_rounds()
    cell.run("tail -c +18 /config/TOKEN >&3; exec 3>&-")
    cell.await_rounds()
    assert (os.listdir(out), "holds a secret" in cell.end()) == ([], True)


def test_a_file_that_keeps_moving_is_always_on_the_host_and_whole(sit, out):
    (out / "0").write_text(text := "x" * 200_000)
    cell = sit()
    cell.run("(for n in $(seq 999); do mv $((n - 1)) $n; sleep 0.0$((n % 10)); done) &")
    eventually(lambda: any(int(path.name) > 25 for path in out.glob("[0-9]*")))
    cell.process.kill()
    cell.end()
    assert {path.read_text() for path in out.glob("[0-9]*")} == {text}


def test_a_file_that_is_moved_to_where_it_is_left_out_stays(sit, out):
    (out / "notes").write_text("notes")
    cell = sit()
    cell.run("mv notes notes.key")
    cell.await_rounds()
    assert ("notes.key" in cell.end(), contents(out)) == (True, {"notes": "notes"})


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--user", "root", "--image", "base"], marks=pytest.mark.root)]
)
def test_the_cell_sees_the_users_edits_and_builds_on_them(sit, out, flags, request):
    if flags:
        request.getfixturevalue("store")
    (out / "deep").mkdir()
    for name in ("read", "written", "removed", "deep/moved"):
        (out / name).write_text("old\n")
    cell = sit(*flags)
    cell.run("cat read removed deep/moved new; echo cell >written; echo cell >own")
    eventually((out / "own").exists)
    cell.await_rounds()
    for name in ("read", "written", "new"):
        save(out / name, f"{name} by user\n")
    (out / "own").write_text("own by user\n")
    (out / "removed").unlink()
    (out / "deep").rename(out / "other")
    (out / "deep").mkdir()
    expected = {name: f"{name} by user\n" for name in ("new", "own", "read", "written")} | {
        "other/moved": "old\n"
    }
    listing = "".join(f"./{name}:{text}" for name, text in sorted(expected.items()))
    cell.sees("grep -r . . | sort", listing)
    cell.run("echo more >>written; rm own")
    del expected["own"]
    shows(out, expected | {"written": "written by user\nmore\n"})
    assert cell.end() == ""


@pytest.mark.parametrize("user_is_last", [False, True])
def test_if_both_change_a_file_both_versions_are_kept(sit, out, user_is_last):
    (out / "notes").write_text("old\n")
    cell = sit()
    cell.run("exec 3>notes; echo cell >&3")
    save(out / "notes", "user\n")
    cell.run("exec 3>&-" if user_is_last else "echo >&3; exec 3>&-")
    cell.sees("cat notes", "user\n")
    assert "notes.agentbox-conflict" in cell.end()
    assert contents(out) == {
        "notes": "user\n",
        "notes.agentbox-conflict": "cell\n" + "\n" * (not user_is_last),
    }


@pytest.mark.parametrize("write", ["echo $old cell >notes", "echo $old cell >new; mv new notes"])
def test_a_save_survives_a_rewrite_of_what_the_cell_read_before_it_came(sit, out, write):
    cell = sit()
    cell.run("echo old >notes")
    shows(out, {"notes": "old\n"})
    cell.run(f"old=$(cat notes); (until [ $(stat -c %s notes) = 9 ]; do sleep 0.01; done; {write}) &")
    save(out / "notes", "old\nuser\n")
    shows(out, {"notes": "old\nuser\n", "notes.agentbox-conflict": "old cell\n"})


def test_every_conflict_copy_is_named(sit, out):
    cell = sit()
    for turn in "12":
        cell.run(f"exec 3>notes; echo cell {turn} >&3")
        save(out / "notes", f"user {turn}\n")
        cell.run("exec 3>&-")
        cell.sees("cat notes", f"user {turn}\n")
    assert "in notes.agentbox-conflict, notes.agentbox-conflict-2\n" in cell.end()


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True)


@pytest.fixture
def repository(out):
    git(out, "init", "-qb", "main")
    git(out, "config", "user.name", "User")
    git(out, "config", "user.email", "user@example.org")
    (out / "old").write_text("old\n")
    git(out, "add", "old")
    git(out, "commit", "-qm", "first")
    return out


@pytest.mark.parametrize("is_staged", [False, True])
def test_an_index_wins_a_conflict_only_if_its_entries_have_changed(sit, repository, is_staged):
    index = repository / ".git/index"
    cell = sit()
    cell.run("echo new >new; git add new")
    eventually(
        lambda: git(repository, "ls-files") == "new\nold\n" and not (repository / ".git/index.lock").exists()
    )
    cell.run("exec 3>>.git/index")  # While it is open, the cell keeps its version.
    cell.run("cp .git/index /tmp/index; GIT_INDEX_FILE=/tmp/index git rm -q --cached old")
    before = index.read_bytes()
    os.utime(repository / "old", (1, 1))
    git(repository, *(["update-index", "--chmod=+x", "old"] if is_staged else ["status"]))
    assert index.read_bytes() != before
    cell.run("cp /tmp/index .git/index; exec 3>&-")
    assert ("index.agentbox-conflict" in cell.end(), git(repository, "ls-files")) == (
        (True, "new\nold\n") if is_staged else (False, "new\n")
    )


def test_a_conflict_on_a_branch_says_where_the_commits_are(sit, repository):
    cell = sit()
    cell.run("exec 3>>.git/refs/heads/main; id=$(git commit-tree -m cell -p HEAD HEAD^{tree})")
    git(repository, "commit", "--allow-empty", "-qm", "user")
    cell.run("echo $id >.git/refs/heads/main; exec 3>&-")
    assert "on another branch, which you can merge: main.agentbox-conflict\n" in cell.end()
    assert git(repository, "log", "--format=%s", "main.agentbox-conflict") == "cell\nfirst\n"


def test_the_cell_sees_the_users_git_settings_and_cannot_change_them(sit, repository):
    cell = sit()
    for name in ("A longer name", "Short"):
        git(repository, "config", "user.name", name)
        cell.sees("git config user.name", f"{name}\n")
    assert (
        cell.run("chmod 666 .git/config || (echo >>.git/config) || cat .git/config")
        == (repository / ".git/config").read_text()
    )


def test_a_refused_git_setting_is_explained(sit, repository):
    cell = sit()
    cell.run("git config user.name Cell")
    assert "(high). Git's settings and hooks are protected" in cell.end()


def test_the_cell_sees_no_staging_file_of_the_hosts(sit, repository):
    cell = sit()
    cell.run("(until [ -e stop ]; do ls -A; done | grep staging >/tmp/seen) &")
    for turn in "12":
        cell.run(f"for n in $(seq 200); do echo {turn} >$n; done")
        eventually(lambda: (repository / "99").exists() and (repository / "99").read_text() == f"{turn}\n")  # noqa: B023
    assert cell.run(": >stop; wait; cat /tmp/seen") == ""


def test_a_folder_that_is_made_again_works_once_the_cell_has_left_the_old_one(sit, out):
    (out / "d/e").mkdir(parents=True)
    cell = sit()
    cell.await_rounds()
    cell.run("top=$PWD; cd d/e")
    subprocess.run(["sh", "-ec", "rm -r d; mkdir -p d/e; echo user >d/e/new"], cwd=out, check=True)
    for turn in "12":
        save(out / "turn", turn)
        cell.sees("cat $top/turn", turn)
    cell.run("cd $top")
    cell.sees("ls d/e; cat d/e/new", "new\nuser\n")


def test_sigterm_lets_the_program_tidy_up(sit, out):
    cell = sit()
    cell.run("trap 'mv lock saved; exit' TERM; : >lock")
    print("sleep 500 & wait", file=cell.process.stdin, flush=True)
    cell.process.terminate()
    assert (cell.process.wait(PATIENCE), os.listdir(out)) == (143, ["saved"])


def test_a_save_that_the_cell_has_not_seen_survives_a_removal(sit, out):
    (out / "notes").write_text("old\n")
    cell = sit()
    cell.run("exec 3>>notes")  # While it is open, the cell keeps its version.
    save(out / "notes", "user\n")
    cell.await_rounds()
    cell.run("rm notes; exec 3>&-")
    cell.sees("cat notes", "user\n")
    assert ("was not removed" in cell.end(), contents(out)) == (True, {"notes": "user\n"})


def test_in_a_session_a_later_save_of_the_hosts_stays(box, out):
    (out / "notes").write_text("old")
    with box.session(write=f"{out}:/out") as session:
        process = session.spawn(["sh", "-c", "exec 3>/out/notes; echo cell >&3; sleep 0.02; echo; cat"])
        process.readline()
        save(out / "notes", "user")
        process.close_input()
        omitted = process.wait().check().files_omitted
    assert (contents(out), list(omitted)) == ({"notes": "user"}, ["/out/notes"])


@pytest.mark.root
def test_the_cell_is_not_sent_what_it_could_not_read(sit, out, tmp_path):
    (out / "old.key").write_text("private")
    cell = sit()
    cell.run("cat other folder/file public")
    cell.await_rounds()
    (tmp_path / "folder").mkdir(mode=0o700)
    for name in ("other", "folder/file"):
        (tmp_path / name).write_text("private")
    (tmp_path / "other").chmod(0o600)
    for name in ("other", "folder"):
        os.chown(tmp_path / name, 1234, 1234)
        (tmp_path / name).rename(out / name)
    for name in ("old.key", "new.key"):
        save(out / name, "private")
    save(out / "public", "public")
    cell.sees("cat public", "public")
    cell.await_rounds()
    assert cell.run("cat old.key new.key other folder/file") == ""


@pytest.mark.parametrize("seed", range(2))
def test_both_sides_agree_after_any_turns_at_editing(sit, out, seed):
    chance = random.Random(seed)
    show = "find . | LC_ALL=C sort | while read p; do echo $p $(readlink $p || cat $p 2>&-); done"

    def on_host(script):
        return subprocess.run(
            ["sh", "-c", script], cwd=out, capture_output=True, text=True, check=False
        ).stdout

    on_host(random_commands(chance, 40))
    cell = sit()
    for turn in range(6):
        script = random_commands(chance, chance.randint(1, 8))
        editor, other = (cell.run, on_host) if turn % 2 else (on_host, cell.run)
        expected = editor(f"{script}; {show}")
        eventually(lambda: other(show) == expected)  # noqa: B023
        if editor is on_host:
            save(out / "turn", str(turn))  # Edits come in order, so the host then knows what the cell has.
            cell.sees("cat turn", str(turn))
        else:
            cell.await_rounds()  # Changes that leave the same files may still be on their way.
        assert editor(show) == other(show), script
    expected = cell.run(show)
    assert (cell.end(), on_host(show)) == ("", expected)


def test_a_folder_that_the_user_removes_and_makes_again_works(sit, out):
    (out / "d").mkdir()
    cell = sit()
    cell.run("echo cell >d/old")
    eventually((out / "d/old").exists)
    subprocess.run(["sh", "-ec", "rm -r d; mkdir d; echo user >d/new"], cwd=out, check=True)
    cell.sees("ls d", "new\n")
    cell.run("rm -r d")
    eventually(lambda: os.listdir(out) == [])


def test_what_the_user_removes_makes_room_under_the_disk_limit(sit, out):
    cell = sit("--set", "limits.disk=16MiB")
    cell.run("head -c 9000000 /dev/urandom >first")
    cell.await_rounds()
    (out / "first").unlink()
    cell.sees("ls", "")
    cell.run("head -c 9000000 /dev/urandom >second")
    assert (cell.end(), [(path.name, path.stat().st_size) for path in out.iterdir()]) == (
        "",
        [("second", 9000000)],
    )


def test_a_large_file_arrives_and_goes(sit, out):
    cell = sit("--set", "limits.disk=200MiB")
    cell.run("mkdir d; truncate -s 65M d/large")
    eventually((out / "d/large").exists)
    cell.run("mv d e; mv e d; mv d/large d/moved")
    eventually(lambda: os.listdir(out / "d") == ["moved"])
    cell.run("rm d/moved")
    eventually(lambda: os.listdir(out / "d") == [])
    assert cell.end() == ""
