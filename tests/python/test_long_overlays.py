"""An overlay that is applied, saved and restored many times, while the host works on the folder too."""

import os
import random
import shutil
import subprocess

import pytest

import agentbox

NAMES = ["a", "b", "d/a", "d/b", "x", "n/x", "n/y"]
COMMIT = "git add -A; git -c user.name=a -c user.email=a@b commit -qm work"


@pytest.fixture
def folder(tmp_path):
    on_host(tmp_path, "mkdir -p repo/d; cd repo; echo first | tee a b d/a d/b")
    return tmp_path / "repo"


def on_host(folder, script):
    return subprocess.run(
        ["sh", "-ec", script], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def in_cell(session, script):
    return session.exec(["sh", "-ec", script]).check().stdout


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def setting(name, text):
    if text is None:
        return f"rm {name}"
    return f"mkdir -p ./{os.path.dirname(name)}; printf {text} > {name}"


@pytest.mark.parametrize("seed", range(30))
def test_a_random_history_comes_out_as_a_merge_would(box, folder, tmp_path, seed):
    chance = random.Random(seed)
    if seed % 2:
        (folder / "n").mkdir()
    common, cells, history = files_in(folder), {}, []
    session = box.session(overlay=folder)
    try:
        for number in range(30):
            host, name = files_in(folder), chance.choice(NAMES)
            action = chance.choice(["cell", "cell", "host", "apply", "apply", "resume"])
            history.append((action, name))
            if action == "host":
                on_host(
                    folder, setting(name, None if name in host and chance.random() < 0.4 else f"h{number}")
                )
            elif action == "cell" and host.get(name) == common.get(name):
                # What the cell sees of a file that the host has changed is up to the kernel.
                can_delete = cells.get(name, common.get(name)) is not None
                cells[name] = None if can_delete and chance.random() < 0.4 else f"c{number}"
                in_cell(session, setting(name, cells[name]))
            elif action == "resume":
                session.save(tmp_path / "saved.tar")
                session.close()
                if chance.random() < 0.5:
                    folder = shutil.copytree(folder, tmp_path / f"copy-{number}")
                on_host(folder, setting(name, f"h{number}"))
                host = files_in(folder)
                session = box.session(overlay=folder)
                session.restore(tmp_path / "saved.tar")
                common = {each: (common if each in cells else host).get(each) for each in NAMES}
            elif action == "apply":
                changes = session.changes()
                conflicts = [each for each in sorted(cells) if host.get(each) != common.get(each)]
                assert [change.path for change in changes] == sorted(cells), history
                assert [change.path for change in changes if change.conflict] == conflicts, history
                changes.apply(leave=[f"/{each}" for each in conflicts])
                applied = {each: cells.pop(each) for each in set(cells) - set(conflicts)}
                common |= applied
                merged = {each: text for each, text in (host | applied).items() if text is not None}
                assert files_in(folder) == merged, history
            # A file that the cell has added and deleted is no change. One that both deleted ends the case.
            cells = {each: text for each, text in cells.items() if text != common.get(each)}
            if any(text is None and not (folder / each).exists() for each, text in cells.items()):
                break
    finally:
        session.close()


@pytest.mark.parametrize(
    ("cells", "hosts"),
    [
        ("echo cell > a", "echo user >> a"),
        ("echo cell > new", "rm new"),
        ("rm a", "echo user > a"),
        ("rm -r d", "mkdir d; echo user | tee d/a d/new"),
        ("rm -r d; mkdir d; echo cell > d/a", "echo user | tee d/a d/b d/new"),
        ("mkdir n; echo cell > n/a", "rm -r n; echo user > n"),
        ("chmod 700 d", "chmod 755 d"),
    ],
)
def test_what_was_applied_is_the_users_to_change(box, folder, cells, hosts):
    describe = "find . -name later -o -printf '%p %m %s\n' | sort"
    with box.session(overlay=folder) as session:
        in_cell(session, cells)
        session.changes().apply()
        expected = on_host(folder, f"({hosts}) > /dev/null; {describe}")
        in_cell(session, "echo cell > later")
        changes = session.changes()
    assert ([change.path for change in changes], changes.apply()) == (["later"], {})
    assert on_host(folder, describe) == expected


def test_a_file_in_a_new_folder_can_be_deleted_after_it_was_applied(box, folder):
    with box.session(overlay=folder) as session:
        in_cell(session, "mkdir -p n/m; touch n/a n/b n/m/a")
        session.changes().apply()
        in_cell(session, "rm -r n/a n/m")
        session.changes().apply()
    assert os.listdir(folder / "n") == ["b"]


def test_a_folder_that_is_made_again_is_not_named_as_deleted(box, folder):
    with box.session(overlay=folder) as session:
        in_cell(session, "rm -r d")
        session.changes().apply()
        assert session.exec(["sh", "-c", "mkdir d; touch d/new"]).files_deleted == []


@pytest.mark.parametrize(
    ("script", "is_stale"),
    [
        ("echo 2 > a; make; sleep .02; echo 3 > a", True),
        ("echo 2 > a; make; sleep .02; echo first > a", True),
        ("echo 2 > z; sleep .02; make zz; sleep .02; echo 3 > z; echo 3 > a; sleep .02; make", False),
    ],
)
def test_make_finds_the_same_things_out_of_date_after_applying(box, folder, script, is_stale):
    (folder / "Makefile").write_text("all: built\nbuilt: a\n\tcp a built\nzz: z\n\tcp z zz\n")
    box.exec(["sh", "-ec", script], overlay=folder).check().changes.apply()
    assert subprocess.run(["make", "-q", "built"], cwd=folder, check=False).returncode == is_stale


@pytest.mark.parametrize("way", ["apply", "resume", "go back"])
def test_a_program_is_built_again_if_the_host_has_edited_its_header(box, folder, tmp_path, way):
    (folder / "Makefile").write_text("m: m.c v.h\n\tcc -o m m.c\n")
    on_host(folder, "echo '#include \"v.h\"\nint main() { return V; }' > m.c; echo '#define V 1' > v.h; make")
    edit_header = "sleep .02; echo '#define V 0' > v.h"
    on_host(folder, edit_header if way == "go back" else "")
    with box.session(overlay=folder) as session:
        if way == "go back":
            session.save(tmp_path / "saved.tar")
            in_cell(session, "make")
            session.restore(tmp_path / "saved.tar")
            assert in_cell(session, "make -s; ./m; echo $?") == "0\n"
        else:
            in_cell(session, "echo >> m.c; make")
            session.save(tmp_path / "saved.tar")
            on_host(folder, edit_header)
        changes = session.changes()
    if way == "resume":
        with box.session(overlay=folder) as session:
            session.restore(tmp_path / "saved.tar")
            changes = session.changes()
            assert in_cell(session, "make -s; ./m; echo $?") == "0\n"
    changes.apply()
    assert on_host(folder, "make -s; ./m; echo $?") == "0\n"


def test_an_applied_source_is_newer_than_what_the_host_built_meanwhile(box, folder):
    changes = box.exec(["sh", "-c", "echo cell | tee a b"], overlay=folder).changes
    on_host(folder, "sleep .02; cp a built")
    changes.apply()
    on_host(folder, "touch later")
    built, source, later = ((folder / name).stat().st_mtime_ns for name in ("built", "a", "later"))
    assert built < source < later


@pytest.mark.parametrize(
    ("cells", "hosts"),
    [
        ("ls new || true", "echo user > new"),
        ("git log", "git gc -q"),
        ("", "mv d moved"),
        ("", "chmod 0 b"),
        ("", "rm -r d"),
        ("", "rm -r d; mkdir d"),
    ],
)
def test_work_can_be_saved_whatever_the_host_has_done(box, folder, tmp_path, cells, hosts):
    on_host(folder, f"git init -q; {COMMIT}")
    with box.session(overlay=folder) as session, box.session() as other:
        in_cell(session, f"{cells}\nmkdir d/n; echo work > d/n/work")
        on_host(folder, hosts)
        session.save(tmp_path / "saved.tar")
        other.restore(tmp_path / "saved.tar")
        assert in_cell(other, "cat d/n/work a") == "work\nfirst\n"


def test_a_branch_sees_the_folder_afresh(box, folder):
    on_host(folder, f"git init -q; {COMMIT}")
    with box.session(overlay=folder) as session:
        log = in_cell(session, "echo work > work; git log")
        on_host(folder, "git gc -q; echo user > new; mv new a")
        with session.branch() as branch:
            assert in_cell(branch, "git log; cat a work") == f"{log}user\nwork\n"


def test_a_file_of_the_cells_that_cannot_be_read_fails_the_save(box, folder, tmp_path):
    with box.session(overlay=folder) as session:
        in_cell(session, "echo work > work; chmod 0 work")
        with pytest.raises(agentbox.PolicyError, match="work"):
            session.save(tmp_path / "saved.tar")


@pytest.mark.parametrize(
    ("cells", "hosts", "conflict"),
    [("mv a moved", "echo user >> a", "a"), ("echo cell > d/new", "rm -r d", "d/new")],
)
@pytest.mark.parametrize("host_acts", ["before the save", "after"])
def test_a_conflict_survives_saving(box, folder, tmp_path, cells, hosts, conflict, host_acts):
    with box.session(overlay=folder) as session:
        in_cell(session, cells)
        on_host(folder, hosts if host_acts != "after" else "")
        session.save(tmp_path / "saved.tar")
    on_host(folder, hosts if host_acts == "after" else "")
    with box.session(overlay=folder) as session:
        session.restore(tmp_path / "saved.tar")
        assert [change.path for change in session.changes() if change.conflict] == [conflict]


def test_going_back_to_an_archive_leaves_the_hosts_later_edit(box, folder, tmp_path):
    with box.session(overlay=folder) as session:
        session.save(tmp_path / "saved.tar")
        in_cell(session, "echo cell | tee a b; rm -r d")
        on_host(folder, "echo user > a")
        session.restore(tmp_path / "saved.tar")
        assert (in_cell(session, "cat b d/a"), len(session.changes())) == ("first\nfirst\n", 0)


@pytest.mark.parametrize("prepare", ["", "rm -r .git/info", "echo '*.log' >> .git/info/exclude"])
def test_git_does_not_commit_the_source_of_a_call_or_a_step(box, folder, prepare):
    on_host(folder, f"git init -q; {COMMIT}; {prepare}")
    before = files_in(folder / ".git/info")
    box.run(f"touch one; {COMMIT}", language="bash", overlay=folder).check().changes.apply()
    with box.session(overlay=folder) as session:
        session.run(f"touch two; {COMMIT}", language="bash").check()
        session.changes().apply()
        assert (files_in(folder / ".git/info"), (folder / ".git/info").exists()) == (before, bool(before))
        in_cell(session, "echo mine >> .git/info/exclude")
        session.changes().apply(git_settings=True)
    assert on_host(folder, "git ls-tree --name-only HEAD").split() == ["a", "b", "d", "one", "two"]
    assert (folder / ".git/info/exclude").read_text() == before.get("exclude", "") + "mine\n"


def test_a_program_can_write_a_file_with_the_name_of_its_source(either_box, folder):
    source = "open('main.py', 'w').write('x' * len(open('main.py').read() or '.'))"
    assert either_box.run(source).files == {"main.py": b"x"}
    assert either_box.run(source, overlay=folder).changes.added == ["main.py"]
    assert either_box.run("import os; os.utime('main.py')").files == {}


def test_a_branch_has_the_permissions_of_folders(box, folder):
    describe = "stat -c %a d n n/m all"
    with box.session(overlay=folder) as session:
        modes = in_cell(
            session, f"mkdir -p n/m all; touch n/m/f; chmod 555 d n n/m; chmod 1777 all; {describe}"
        )
        with session.branch() as branch:
            assert in_cell(branch, describe) == modes


@pytest.mark.parametrize("tool", ["git apply", "patch -f -p1 -i"])
@pytest.mark.parametrize(
    ("cells", "hosts"),
    [
        ("echo cell >> a", "sed -i '1i user' a"),
        ("echo cell >> a", "rm a"),
        (": > a", "rm a"),
        ("rm a", "echo user >> a"),
        ("rm a", ": > a"),
        ("echo cell > new", "echo user > new"),
        ("echo cell > new", "mkdir new; echo user > new/file"),
    ],
)
def test_the_diff_of_a_conflict_cannot_undo_the_hosts_work(box, folder, tmp_path, cells, hosts, tool):
    on_host(folder, "seq 30 > a")
    with box.session(overlay=folder) as session:
        in_cell(session, f"{cells}; echo cell >> b")
        on_host(folder, hosts)
        session.changes().save_diff(tmp_path / "changes.diff")
    before = files_in(folder)
    on_host(folder, f"if {tool} ../changes.diff; then exit 1; fi; rm -f *.orig *.rej")
    if tool == "git apply":
        on_host(folder, "git apply --exclude=a --exclude=new ../changes.diff")
    assert files_in(folder) == before | {"b": "first\ncell\n"}


def test_a_file_that_is_built_again_after_the_host_deleted_it_is_not_passed_over(box, folder):
    with box.session(overlay=folder) as session:
        in_cell(session, "echo built | tee again once")
        session.changes().apply()
        on_host(folder, "rm again once")
        in_cell(session, "sleep .02; echo built > again")
        assert [(change.path, change.conflict) for change in session.changes()] == [("again", True)]


def test_a_new_branch_brings_the_objects_that_the_host_has_pruned(box, folder):
    on_host(folder, f"git init -qb main; {COMMIT}")
    with box.session(overlay=folder) as session:
        in_cell(session, f"git checkout -qb one; echo cell > new; {COMMIT}")
        session.changes().apply()
        on_host(
            folder, "git checkout -q main; git branch -D one; git reflog expire --expire=now --all; git prune"
        )
        assert len(session.changes()) == 0
        in_cell(session, "git branch two")
        session.changes().apply()
    assert on_host(folder, "git fsck; git show two:new") == "cell\n"


def test_a_hidden_name_that_the_cell_made_is_its_own_until_the_host_changes_it(folder):
    policy = agentbox.Policy(filesystem={"hide": ["*.pem"]})
    with agentbox.Sandbox(policy) as box, box.session(overlay=folder) as session:
        for script in "mkdir n; echo 1 | tee test.pem n/a.pem", "rm a n/a.pem", "echo 2 > test.pem":
            in_cell(session, script)
            assert session.changes().apply() == {}
        assert on_host(folder, "cat test.pem; echo secret > test.pem; test ! -e a; ls n") == "2\n"
        in_cell(session, "echo 3 > test.pem")
        changes = session.changes()
        assert (list(changes.apply()), changes.diff()) == (["test.pem"], "")
    assert (folder / "test.pem").read_text() == "secret\n"


def test_work_can_be_saved_after_the_project_has_been_moved(box, folder, tmp_path):
    with box.session(overlay=folder) as session:
        in_cell(session, "echo cell >> a")
        moved = folder.rename(tmp_path / "moved")
        assert session.changes().modified == ["a"]
        session.save(tmp_path / "saved.tar")
    with box.session(overlay=moved) as session:
        session.restore(tmp_path / "saved.tar")
        session.changes().apply()
    assert (moved / "a").read_text() == "first\ncell\n"
