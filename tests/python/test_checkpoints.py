"""Checkpoints and rollbacks."""

import gc
import os
import random

import pytest
from support import alarms, at_level, eventually
from task_images import box_of, in_image, sh

import agentbox
from agentbox import PolicyError

# All that a rollback puts back, with no program but busybox's.
LISTING = """
for top in "$@"; do cd $top; find . ! -name '.agentbox-*' | sort | while read -r f; do
    stat -c '%N %F %a %u %g' "$f"
    [ -d "$f" ] || stat -c '%h %y' "$f"
    [ ! -f "$f" ] || [ -L "$f" ] || md5sum "$f" 2>&1 || :
done; done
"""


def listing(session, *tops):
    return session.exec(["busybox", "sh", "-c", LISTING, "sh", *tops]).check().stdout


def random_edits(chance, count):
    def path():
        return "/".join(chance.choice("abc") for _ in range(chance.randint(1, 3)))

    edits = [
        lambda: f"mkdir -p {path()}",
        lambda: f"echo {chance.random()} > {path()}",
        lambda: f"echo {chance.random()} >> {path()}",
        lambda: f"f={path()}; [ -f $f ] && touch -r $f t && echo x 1<>$f && touch -r t $f",
        lambda: f"rm -rf {path()}",
        lambda: f"mv {path()} {path()}",
        lambda: f"ln {path()} {path()}",
        lambda: f"ln -s nowhere{chance.randint(1, 3)} {path()}",
        lambda: f"chmod {chance.choice([555, 755, 700, 500])} {path()}",
        lambda: f"truncate -s {chance.choice([0, 5, 200_000])} {path()}",
    ]
    return "\n".join(chance.choice(edits)() for _ in range(count)) + "\n:"


def fill(folder):
    for path in ["a/a/a", "a/a/b", "a/b", "b/a", "b/c/c", "c"]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"the host's {path}")
    (folder / ".env").write_text("hidden")
    return folder


def try_random_histories(session, top, seed):
    chance = random.Random(seed)
    marks = [(session.checkpoint(), listing(session, top))]
    for _ in range(25):
        session.exec(["busybox", "sh", "-c", random_edits(chance, 12)], cwd=top)
        if chance.random() < 0.5:
            marks.append((session.checkpoint(), listing(session, top)))
        else:
            mark, wanted = chance.choice(marks)
            session.rollback(mark)
            assert listing(session, top) == wanted
    assert len({wanted for _, wanted in marks}) > 5
    session.rollback(marks[0][0])


@pytest.mark.parametrize("level", ["container", "process"])
def test_files_go_back_and_forward_through_any_history(level):
    with agentbox.Sandbox(at_level(level), spare_cells=0).session() as session:
        session.spawn(["cat"])  # With a process from before, folders are moved back too.
        try_random_histories(session, ".", 1)


@pytest.mark.parametrize("seed", [1, 2])
def test_so_do_those_of_an_overlay_which_then_has_no_changes(tmp_path, seed):
    policy = agentbox.Policy(filesystem={"hide": [".env"] if seed == 1 else []})
    with agentbox.Sandbox(policy, spare_cells=0).session(overlay=fill(tmp_path)) as session:
        session.shell("sleep 100 &" * (seed == 2))
        mark = session.checkpoint()
        sh(session, "rm -rf .env ./*")
        session.rollback(mark)
        try_random_histories(session, ".", seed)
        assert not session.changes()
        assert session.exec(["cat", ".env"]).stdout == ("" if seed == 1 else "hidden")


@pytest.mark.guest
def test_and_those_of_an_images_root(store):
    with box_of("base") as box, box.session() as session:
        tops = ["/bin", "/etc", "/home", "/opt", "/root", "/tmp", "/dev/shm"]
        before = listing(session, *tops)
        mark = session.checkpoint()
        sh(session, "rm -r /opt/tree /bin/vi; chown ann /root/private; echo x | tee -a /etc/hosts /dev/shm/x")
        assert listing(session, *tops) != before
        session.rollback(mark)
        assert listing(session, *tops) == before
        sh(session, "echo 10.0.0.1 mine >> /etc/hosts")
        with session.branch() as branch:
            assert sh(branch, "cat /etc/hosts") == sh(session, "cat /etc/hosts")
        try_random_histories(session, "/opt", 3)
        session.snapshot("after")
    assert in_image("after", "ls -A / /opt") == in_image("base", "ls -A / /opt")


def test_an_image_that_is_read_only_has_its_places_restored(store):
    with agentbox.Sandbox(agentbox.Policy(filesystem={"image": "base"}), spare_cells=0).session() as session:
        try_random_histories(session, "/tmp", 4)


def test_every_place_is_restored_whatever_its_permissions(session):
    places = "/workspace /tmp /var/tmp /dev/shm /home/agent"
    sh(
        session,
        f"for p in {places}; do mkdir $p/d; echo 1 > $p/d/f; mkfifo $p/d/p; chmod 0 $p/d/f $p/d; done",
    )
    mark = session.checkpoint()
    assert sh(session, "stat -c %a d") == "0"
    sh(
        session,
        f"for p in {places}; do chmod 700 $p/d; rm -rf $p/d; mkdir -p $p/n/n; chmod 0 $p/n/n $p/n $p; done",
    )
    session.rollback(mark)
    # A place may also show the host's Python, if this clone is in it.
    look = "ls $p | grep -x '[dn]'; stat -c %a $p/d; chmod -R 700 $p/d; cat $p/d/f; ls $p/d"
    shown = sh(session, f"for p in {places}; do {look}; done")
    assert shown.split() == ["d", "0", "1", "f", "p"] * 5


def test_a_write_through_a_mapping_is_undone(session):
    session.run("import mmap, time; open('f', 'wb').write(b'old'); time.sleep(0.05)")
    mark = session.checkpoint()
    session.run("with open('f', 'r+b') as f, mmap.mmap(f.fileno(), 0) as m: m[0]; m[:] = b'new'").check()
    session.rollback(mark)
    assert session.read_file("f") == b"old"


def test_a_tree_of_any_depth_is_removed_and_holes_take_no_room(session):
    sh(session, "truncate -s 100G sparse; echo end >> sparse")
    mark = session.checkpoint()
    session.run("import os\nos.remove('sparse')\nfor _ in range(1000): os.mkdir('d'); os.chdir('d')").check()
    with pytest.raises(PolicyError, match="cannot make a checkpoint: /workspace/d/d"):
        session.checkpoint()
    session.rollback(mark)
    assert sh(session, "ls; tail -c 4 sparse") == "sparse\nend"


def test_the_hosts_folders_are_never_touched(box, tmp_path):
    for name in ("out", "in"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "old").touch()
    with box.session(write=f"{tmp_path}/out:/workspace/d/out", read=f"{tmp_path}/in:/tmp/in") as session:
        mark = session.checkpoint()
        sh(session, "echo 1 > d/out/new; rm d/out/old; echo 1 > d/own")
        session.rollback(mark)
        assert sh(session, "find d /tmp/in -type f").split() == ["d/out/new", "/tmp/in/old"]
    with box.session(write=f"{tmp_path}/out:/home/agent/out") as session:
        mark = session.checkpoint()
        sh(session, "echo 1 > ~/out/newer; mkdir /home/agent/x")
        session.rollback(mark)
    assert sorted(os.listdir(tmp_path / "out")) == ["new", "newer"]


def test_what_was_applied_meanwhile_is_undone_in_the_cell_and_then_on_the_host(box, tmp_path):
    with box.session(overlay=fill(tmp_path)) as session:
        before = listing(session, ".")
        mark = session.checkpoint()
        sh(session, "echo edited > c; echo new > a/new; rm -r b")
        session.changes().apply()
        session.rollback(mark)
        assert listing(session, ".") == before
        assert (tmp_path / "c").read_text() == "edited\n"
        session.changes().apply()
    assert [(tmp_path / name).read_text() for name in ("c", "b/c/c")] == ["the host's c", "the host's b/c/c"]
    assert not (tmp_path / "a/new").exists()


def test_the_next_step_reports_only_its_own_changes(session):
    sh(session, "echo 1 > a")
    mark = session.checkpoint()
    sh(session, "echo 2 > a; echo 2 > b")
    session.rollback(mark)
    result = session.exec(["touch", "c"])
    assert (result.files, result.files_deleted) == ({"c": b""}, [])


@pytest.mark.guest
def test_the_interpreter_goes_back_exactly_any_number_of_times(either_box):
    with either_box.session() as session:
        session.write_file("lines", "".join(f"{number}\n" * 5000 for number in range(9)))
        session.run("""
import os, random
os.mkdir('d'); os.chdir('d')
numbers = (n * n for n in range(99)); next(numbers); next(numbers)
lines = open('../lines'); lines.read(20_000)
log = open('log', 'w'); log.write('kept ')
items = [1]
""").check()
        mark = session.checkpoint()
        step = """
items.append(2); print('on', file=log, flush=True)
next(numbers), lines.read(30_000)[-2], items, open('log').read(), 'later' in globals(), random.random()
"""
        first = session.run(step).value
        assert first.startswith("(4, '4', [1, 2], 'kept on\\n', False, ")
        for spoil in [
            "later = 1",
            "import shutil; shutil.rmtree('../d'); os.remove('/workspace/lines')",
            "os._exit(1)",
        ]:
            session.run(spoil)
            session.rollback(mark)
            again = session.run(step)
            assert (again.value, again.state_lost, again.stderr, alarms(again)) == (first, False, "", [])


@pytest.mark.parametrize("level", ["container", "process"])
def test_a_database_that_was_closed_meanwhile_is_open_whole_and_locked(level):
    other = (
        "import sqlite3; c = sqlite3.connect('db'); print(c.execute('select * from t').fetchall()); c.close()"
    )
    with agentbox.Sandbox(at_level(level), spare_cells=0).session() as session:
        session.run("import sqlite3; c = sqlite3.connect('db', isolation_level=None)")
        session.run(
            "c.executescript('pragma journal_mode=wal; create table t(x); insert into t values(1)')"
        ).check()
        mark = session.checkpoint()
        session.run("c.close()").check()
        session.rollback(mark)
        assert session.exec(["python3", "-c", other]).stdout == "[(1,)]\n"
        session.run("c.execute('insert into t values(2)'); c.close()").check()
        assert session.exec(["python3", "-c", other]).stdout == "[(1,), (2,)]\n"


def test_locks_unnamed_files_and_shared_memory_go_back(session):
    def is_locked():
        return not session.exec(["flock", "-n", "lock", "true"]).ok

    session.run("""
import fcntl, mmap, tempfile
lock = open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)
unnamed = tempfile.TemporaryFile(buffering=0); unnamed.write(b'old')
memory = mmap.mmap(-1, 3); memory[:] = b'old'
""").check()
    mark = session.checkpoint()
    session.run("lock.close(); unnamed.seek(0); unnamed.write(b'newer'); memory[:] = b'new'").check()
    assert not is_locked()
    session.rollback(mark)
    assert is_locked()
    assert session.run("unnamed.seek(0); unnamed.read(), memory[:]").value == "(b'old', b'old')"


def test_a_child_from_before_can_still_be_waited_for_and_joblibs_workers_are_ended(session):
    session.run("import joblib, os, subprocess; child = subprocess.Popen(['sleep', '100'])")
    workers = "set(joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(4)))"
    session.run(f"before = {workers}").check()
    session.rollback(session.checkpoint())
    assert (
        session.run(f"before & {workers}, any(os.path.exists(f'/proc/{{n}}') for n in before)").value
        == "(set(), False)"
    )
    assert session.run("print(child.poll()); child.terminate(); child.wait()").stdout == "None\n"
    assert not session.exec(["pgrep", "sleep"]).ok


def test_a_process_from_before_keeps_its_folder(session):
    sh(session, "mkdir -p www/in; echo page > www/in/page")
    server = session.spawn(["sh", "-c", "echo; read _; cat page"], cwd="www/in")
    server.readline()
    mark = session.checkpoint()
    sh(session, "mv www old; mv old/in a; mkdir www")
    session.rollback(mark)
    server.write("\n")
    assert (server.readline(), sh(session, "find .").split()) == (
        b"page\n",
        [".", "./www", "./www/in", "./www/in/page"],
    )


def test_the_host_may_edit_a_file_that_a_rollback_has_put_back(box, tmp_path):
    with box.session(overlay=fill(tmp_path)) as session:
        mark = session.checkpoint()
        sh(session, "echo try | tee c > a/b")
        session.rollback(mark)
        for name in ("c", "a/b"):
            (tmp_path / name).write_text("the user's")
        sh(session, "echo work >> a/b")
        assert [(each.path, each.conflict) for each in session.changes()] == [("a/b", True)]


def test_later_checkpoints_outlive_a_rollback_and_a_timeout(session):
    marks = [session.checkpoint()]
    for number in (1, 2):
        session.run(f"x = {number}")
        marks.append(session.checkpoint())
    session.rollback(marks[1])
    marks.append(session.checkpoint())
    assert session.run("while True: pass", timeout=0.3).outcome is agentbox.Outcome.TIMEOUT
    session.exec(["pkill", "python"])
    values = []
    for mark in reversed(marks):
        session.rollback(mark)
        values.append(session.run("globals().get('x', 0)").value)
    assert values == ["1", "2", "1", "0"]
    assert session.run(": >/usr/marker", language="bash").violations
    assert session.run("open('/usr/marker', 'w')").violations


def test_thread_pools_and_the_event_loop_work_afterwards_and_other_threads_are_named(session):
    session.run("""
import asyncio, threading, concurrent.futures
pool = concurrent.futures.ThreadPoolExecutor(); pool.submit(int).result()
await asyncio.to_thread(int)
threading.Thread(target=threading.Event().wait, name='server', daemon=True).start()
""").check()
    mark = session.checkpoint()
    session.rollback(mark)
    result = session.run("pool.submit(int, '1').result(), await asyncio.to_thread(int, '2')", timeout=20)
    assert (result.value, result.stderr) == (
        "(1, 2)",
        "agentbox: a rollback cannot bring back threads: server\n",
    )


def test_the_step_after_a_rollback_says_that_polars_may_hang(session):
    session.write_file("polars.py", "")
    session.run("import polars").check()
    session.rollback(session.checkpoint())
    assert "polars lacks its threads" in session.run("1").stderr
    assert session.run("1").stderr == ""


def test_the_shell_goes_back(session):
    session.shell("mkdir d; cd d; kept=1; f() { echo old; }; sleep 100 &")
    mark = session.checkpoint()
    session.shell("rm -r ../d")
    session.rollback(mark)
    assert session.shell("touch here; jobs | wc -l; ls /workspace/d").stdout == "1\nhere\n"
    session.shell("cd /tmp; kept=2; new=1; g() { :; }; sleep 200 &")
    session.rollback(mark)
    result = session.shell("echo $PWD $kept ${new-} $(compgen -A function); jobs")
    assert (" ".join(result.stdout.split()), result.stderr) == (
        "/workspace/d 1 f [1]+ Running sleep 100 &",
        "",
    )
    session.shell("cd /tmp; readonly kept=2 new=1; f() { echo new; }")
    session.rollback(mark)
    assert session.shell("echo $PWD $kept ${new-}; f").stdout == "/workspace/d 1\nold\n"


@pytest.mark.parametrize("level", ["container", "process"])
def test_later_processes_are_ended_and_earlier_ones_go_on(level):
    with agentbox.Sandbox(at_level(level), spare_cells=0).session() as session:
        earlier = session.spawn(["cat"])
        earlier.write("ready\n")
        earlier.readline()
        mark = session.checkpoint()
        later = session.spawn(["sh", "-c", "echo; exec cat"])
        later.readline()
        session.shell("setsid sh -c 'while :; do : > busy; done' &")
        session.run("import subprocess; subprocess.Popen('while :; do : > b; done', shell=True)")
        eventually(lambda: len(session.list_files()) == 2)
        session.rollback(mark)
        assert later.wait().signal == 9
        earlier.write("still\n")
        assert earlier.readline() == b"still\n"
        assert sh(session, "sleep 0.1; ls") == ""


def test_checkpoints_share_what_has_not_changed_and_free_their_room():
    with agentbox.Sandbox(agentbox.Policy(limits={"disk": "10MiB"}), spare_cells=0).session() as session:
        sh(session, "head -c 4M /dev/urandom > big")
        marks = [session.checkpoint() for _ in range(10)]
        sh(session, "head -c 4M /dev/urandom > big")
        with pytest.raises(PolicyError, match=r"limits\.disk"):
            session.checkpoint()
        session.exec(["sh", "-c", "head -c 9M /dev/zero > zz; rm big; head -c 9M /dev/zero > zz"])
        session.rollback(marks[0])
        assert sh(session, "ls; wc -c < big") == "big\n4194304"
        marks.clear()
        sh(session, "head -c 5M /dev/zero > more")


def test_where_the_disk_is_sampled_a_checkpoint_counts_and_does_not_pass_the_limit():
    with agentbox.Sandbox(at_level("process", limits={"disk": "10MiB"}), spare_cells=0).session() as session:
        sh(session, "head -c 4M /dev/urandom > big")
        mark = session.checkpoint()
        sh(session, "echo >> big")
        with pytest.raises(PolicyError, match=r"limits\.disk"):
            session.checkpoint()
        session.rollback(mark)
        session.exec(["sh", "-c", "head -c 4M /dev/urandom > more; sleep 20"])
        assert "limits.disk" in [each.target for each in session.close().violations]


def test_a_tool_is_told_that_it_cannot_wait_for_its_own_step(box):
    tools = {"use": lambda name, *given: getattr(session, name)(*[mark for _ in given])}
    with box.session(tools=tools) as session:
        mark = session.checkpoint()
        for call in ("'checkpoint'", "'rollback', 1", "'branch'"):
            assert "call it between steps" in session.run(f"use({call})").error.message


def test_their_number_is_bounded(box):
    with box.session() as session:
        marks = [session.checkpoint() for _ in range(100)]
        with pytest.raises(PolicyError, match="at most 100 checkpoints"):
            session.checkpoint()
        marks.pop()
        session.checkpoint()
    with agentbox.Sandbox(agentbox.Policy(limits={"processes": 8}), spare_cells=0).session() as session:
        session.run("x = 1")
        marks = []
        with pytest.raises(PolicyError, match=r"limits\.processes"):
            marks.extend(session.checkpoint() for _ in range(8))
        session.run("x = 2")
        session.rollback(marks[0])
        assert session.run("x").value == "1"
        marks.clear()
        gc.collect()
        eventually(lambda: sh(session, "ls /proc | grep -c '^[0-9]'") == "5")


def test_a_copy_of_the_interpreter_that_was_killed_is_reported_and_the_files_still_go_back(session):
    session.run("x = 1")
    mark = session.checkpoint()
    session.exec(["sh", "-c", "touch later; kill -9 -1"])
    with pytest.raises(PolicyError, match="Python's variables are lost"):
        session.rollback(mark)
    assert session.list_files() == [] and session.run("1").state_lost


async def test_a_checkpoint_is_only_for_its_own_session(box, session):
    mark = await session.acheckpoint()
    with box.session() as other:
        own = other.checkpoint()
        with pytest.raises(PolicyError, match="not made by this session"):
            await other.arollback(mark)
        with pytest.raises(PolicyError, match="checkpoint"):
            other.rollback("mark")
    with pytest.raises(PolicyError, match="closed"):
        other.rollback(own)
