"""filesystem.write: a folder of the host that gets what a cell writes in it."""

import os
import random
import socket
import subprocess
import time

import pytest
from support import command, make_key
from task_images import box_of, sh

import agentbox
from agentbox import Policy, PolicyError


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


@pytest.fixture(params=["default", pytest.param("task", marks=pytest.mark.root)])
def writer(request, out):
    filesystem = {"write": [f"{out}:/out"], "hide": ["*.key"]}
    if request.param == "task":
        request.getfixturevalue("store")
        box = box_of("base", filesystem=filesystem, limits={"disk": "16MiB"})
    else:
        box = agentbox.Sandbox(Policy(filesystem=filesystem, limits={"disk": "16MiB"}), spare_cells=0)
    with box:
        yield box


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_every_kind_of_change_arrives(writer, out):
    (out / "folder").mkdir()
    for name in ("edited", "deleted", "kept", "folder/inner"):
        (out / name).write_text("old\n")
    script = "cd /out; echo more >>edited; rm deleted; mv folder moved; mkdir -p a/b; echo new >a/b/c; ln -s kept link"
    result = writer.exec(["sh", "-ec", script]).check()
    assert contents(out) == {
        "edited": "old\nmore\n",
        "kept": "old\n",
        "link": "old\n",
        "moved/inner": "old\n",
        "a/b/c": "new\n",
    }
    assert (result.violations, result.enforced.write, result.enforced.disk_covers_write) == (
        [],
        ["/out"],
        True,
    )


def test_each_step_of_a_session_arrives(writer, out):
    with writer.session() as session:
        sh(session, "echo 1 >/out/a; echo 1 >/out/b")
        assert contents(out) == {"a": "1\n", "b": "1\n"}
        sh(session, "echo 2 >/out/a; rm /out/b")
        assert contents(out) == {"a": "2\n"}


def random_commands(chance, count):
    def path():
        return "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    forms = ["mkdir -p {0}", "mkdir -p {0}; echo {2} >{0}/a", "echo {2} >>{0}", "rm -rf {0}", "mv -T {0} {1}"]
    forms += ["rm -rf {0}; mkdir {0}", "rm -rf {0}; echo {2} >{0}", "rm -rf {0}; ln -s nowhere/{2} {0}"]
    return "; ".join(chance.choice(forms).format(path(), path(), chance.random()) for _ in range(count))


@pytest.mark.parametrize("seed", range(3))
def test_the_host_has_what_the_cell_sees_after_any_steps(writer, out, seed):
    chance = random.Random(seed)
    show = "find . | LC_ALL=C sort | while read p; do echo $p $(readlink $p || cat $p 2>&-); done"
    subprocess.run(["sh", "-c", random_commands(chance, 60)], cwd=out, capture_output=True, check=False)
    with writer.session() as session:
        for _ in range(12):
            script = f"cd /out; {random_commands(chance, chance.randint(1, 8))}"
            result = session.exec(["sh", "-c", f"{script}; {show}"])
            on_host = subprocess.check_output(["sh", "-c", show], cwd=out, text=True)
            assert (on_host, result.files_omitted) == (result.stdout, {}), script


def test_what_was_written_before_a_timeout_arrives(writer, out):
    assert writer.exec(["sh", "-c", "echo early >/out/a; sleep 60"], timeout=2).outcome == "timeout"
    assert contents(out) == {"a": "early\n"}


def test_its_files_are_the_callers_with_no_set_id_bits(writer, out):
    sh(writer, "echo >/out/program; chown 1234 /out/program || true; chmod 6755 /out/program")
    status = (out / "program").stat()
    assert (status.st_uid, status.st_mode & 0o7111) == (os.getuid(), 0o111)


def test_hidden_files_and_the_hosts_sockets_and_pipes_are_out_of_reach(writer, out):
    (out / "a.key").write_text("secret")
    os.mkfifo(out / "pipe")
    pipe = os.open(out / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert (
        "secret"
        not in writer.exec(["sh", "-c", "cat /out/a.key; echo x >/out/a.key; echo x 1<>/out/pipe"]).stdout
    )
    assert ((out / "a.key").read_text(), os.read(pipe, 1)) == ("secret", b"")
    subprocess.run(["sh", "-c", "echo x 1<>pipe"], cwd=out, check=True)
    assert os.read(pipe, 1) == b"x"
    os.close(pipe)


def test_a_socket_there_leads_nowhere(box, out):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(str(out / "s"))
        server.listen()
        client.connect(str(out / "s"))
        result = box.run(
            "import socket; socket.socket(socket.AF_UNIX).connect('/out/s')", write=f"{out}:/out"
        )
    assert "ConnectionRefusedError" in result.stderr or "FileNotFoundError" in result.stderr


def test_gits_hooks_and_settings_do_not_change(writer, out):
    subprocess.run(["git", "init", "-q", out], check=True)
    before = contents(out / ".git")
    script = """cd /out; echo x >>.git/config; echo x >.git/hooks/pre-commit
        mkdir -p new/.git/hooks; echo x >new/.git/hooks/post-checkout; ln -s /etc escape; echo fine >fine"""
    result = writer.exec(["sh", "-c", script])
    assert (contents(out / ".git"), contents(out / "new"), (out / "fine").exists()) == (before, {}, True)
    assert not os.path.lexists(out / "escape")
    assert {"/out/new/.git/hooks/post-checkout", "/out/escape"} <= set(result.files_omitted)


def test_a_bare_repository_gets_no_hooks_or_settings(writer, out):
    subprocess.run(["git", "init", "-q", "--bare", out / "old"], check=True)
    before = contents(out / "old")
    with writer.session() as session:
        sh(
            session,
            "cd /out; mkdir -p late/hooks plain/hooks; touch late/config plain/config plain/hooks/a",
        )
        script = """cd /out; echo x >>old/config; mkdir -p new/hooks
            touch old/hooks/update new/HEAD new/config new/hooks/update late/HEAD"""
        result = session.exec(["sh", "-ec", script]).check()
    left_out = ["old/config", "old/hooks/update", "new/config", "new/hooks/update", "late/HEAD"]
    assert set(result.files_omitted) >= {f"/out/{name}" for name in left_out}
    assert contents(out / "old") == before
    arrived = [set(contents(out / name)) for name in ("new", "late", "plain")]
    assert arrived == [{"HEAD"}, {"config"}, {"config", "hooks/a"}]


@pytest.mark.parametrize("removal", ["rmdir /out/shared", "mv /out/shared /out/moved"])
def test_removing_a_folder_keeps_what_others_have_put_in_it(writer, out, tmp_path, removal):
    (tmp_path / "older").mkdir()
    (tmp_path / "older/file").write_text("older")
    with writer.session() as one, writer.session() as other:
        sh(one, "mkdir /out/shared")
        sh(other, "echo other >/out/shared/other")
        (out / "shared/host").write_text("host")
        (tmp_path / "older").rename(out / "shared/older")
        result = one.exec(["sh", "-ec", removal]).check()
    assert contents(out) == {"shared/other": "other\n", "shared/host": "host", "shared/older/file": "older"}
    assert set(result.files_omitted) == {f"/out/shared/{name}" for name in ("other", "host", "older")}


@pytest.mark.parametrize("in_background", [False, True])
def test_what_the_host_saves_after_the_cell_has_removed_it_stays(writer, out, in_background):
    saved = ["host", "cell", "folder/host", "folder/cell"]
    (out / "folder").mkdir()
    for name in ("host", "folder/host", "unsaved"):
        (out / name).write_text("old")
    with writer.session() as session:
        sh(session, "cd /out; echo old | tee cell folder/cell folder/unsaved own")
        # The removals wait for a file that is still being written.
        process = session.spawn(["sh", "-ec", "exec 3>/out/.open; rm -r /out/*; echo removed; cat"])
        process.readline()
        time.sleep(0.02)  # The clock of files is coarse.
        for name in saved:
            (out / name).write_text("saved")
        omitted = session.exec(["true"]).files_omitted if in_background else {}
        process.close_input()
        omitted |= process.wait().check().files_omitted
    assert contents(out) == dict.fromkeys(saved, "saved") | {".open": ""}
    assert set(omitted) == {f"/out/{name}" for name in saved}


def test_a_step_can_remove_what_was_written_before_it(writer, out):
    with writer.session() as session:
        for number in range(20):
            (out / f"exec{number}").write_text("host")
            sh(session, f"rm /out/exec{number}")
            (out / f"run{number}").write_text("host")
            if writer.policy.filesystem.image is None:  # The small image has no Python.
                session.run(f"import os; os.remove('/out/run{number}')").check()
            else:
                session.remove(f"/out/run{number}")
            assert contents(out) == {}
        session.spawn(["sleep", "60"])
        for _ in range(20):
            sh(session, "echo cell >/out/own")
            sh(session, "rm /out/own")
            assert contents(out) == {}


def test_a_folder_that_is_removed_or_replaced_goes_whole(writer, out):
    for top in ("removed", "replaced", "now-a-file"):
        (out / top / "deep").mkdir(parents=True)
        (out / top / "deep/old").write_text("old")
        (out / top / "link").symlink_to("/usr")
        os.link(out / top / "deep/old", out / top / "twin")
    with writer.session() as session:
        sh(session, "cd /out; echo own | tee removed/deep/own replaced/deep/own; rm now-a-file/twin")
        script = """cd /out; rm -r removed replaced now-a-file
            mkdir -p replaced/deep replaced/twin; echo new | tee replaced/deep/old now-a-file"""
        assert session.exec(["sh", "-ec", script]).check().files_omitted == {}
    names = ["now-a-file", "replaced", "replaced/deep", "replaced/deep/old", "replaced/twin"]
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == names
    assert contents(out) == {"now-a-file": "new\n", "replaced/deep/old": "new\n"}


@pytest.mark.parametrize("new", ["a", "z"])
def test_a_file_that_is_moved_to_where_it_is_left_out_is_not_lost(writer, out, new):
    (out / "m").mkdir()
    (out / "m/python").symlink_to("/usr/bin/python3")
    (out / "m/plain").write_text("moves")
    (out / "m" / os.fsdecode(b"\xff")).write_text("not UTF-8")
    (out / "notes").write_text("notes")
    sh(writer, f"cd /out; mv m {new}; mv notes {new}.key")
    assert (set(os.listdir(bytes(out / "m"))), os.listdir(out / new)) == ({b"python", b"\xff"}, ["plain"])
    assert (out / "notes").read_text() == "notes"


def test_nor_is_a_file_that_the_cell_had_edited(writer, out):
    (out / "notes").write_text("notes\n")
    with writer.session() as session:
        sh(session, "echo more >>/out/notes")
        sh(session, "mv /out/notes /out/notes.key")
    assert contents(out) == {"notes": "notes\nmore\n"}


def test_files_that_stay_still_count_towards_the_disk_limit(writer, out):
    for name in "abc":
        (out / name).touch()
    with writer.session() as session:
        for name in "abc":
            sh(session, f"head -c {9 << 20} /dev/urandom >/out/{name}")
            sh(session, f"mv /out/{name} /out/{name}.key")
            sh(session, f"rm /out/{name}.key")
    assert sum(path.stat().st_size for path in out.iterdir()) == 9 << 20


def test_removing_an_edited_file_makes_room(writer, out):
    (out / "a").touch()
    with writer.session() as session:
        for script in (
            "head -c 9000000 /dev/urandom >/out/a",
            "rm /out/a; head -c 9000001 /dev/urandom >/out/b",
        ):
            sh(session, script)
    assert [(path.name, path.stat().st_size) for path in out.iterdir()] == [("b", 9000001)]


def test_a_file_of_over_half_the_disk_limit_can_be_renamed(writer, out):
    with writer.session() as session:
        sh(session, f"head -c {9 << 20} /dev/urandom >/out/z")
        sh(session, "mv /out/z /out/a")
    assert [(path.name, path.stat().st_size) for path in out.iterdir()] == [("a", 9 << 20)]


def test_a_secret_is_left_out_of_contents_names_and_links(out, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := "made-up-0123456789")
    script = "cd /out; s=$(cat /config/TOKEN); echo $s >file; ln -s $s link; mkdir $s; touch $s/a x$s fine"
    policy = Policy(secrets={"TOKEN": {"from_env": "TOKEN", "file": True}})
    with agentbox.Sandbox(policy, spare_cells=0) as box:
        result = box.exec(["sh", "-ec", script], write=f"{out}:/out").check()
    assert (os.listdir(out), len(result.files_omitted)) == (["fine"], 5)
    assert secret not in repr((result.files_omitted, result.violations))


def test_the_disk_limit_covers_it(writer, out):
    writer.exec(["dd", "if=/dev/zero", "of=/out/large", "bs=1M", "count=64"])
    assert 0 < (out / "large").stat().st_size <= 16 << 20


def test_the_sandboxs_own_files_are_out_of_reach(out, tmp_path, monkeypatch):
    (out / "policy.toml").write_text("")
    make_key(out / "key.pem")
    for flags in (
        ["--policy", out / "policy.toml"],
        ["--audit-log", out / "log"],
        ["--audit-log", tmp_path / "log", "--audit-key", out / "key.pem"],
        ["--set", f"provisional.store={out}/agents.db", "--agent", "a"],
    ):
        ran = command("exec", *flags, "--write", f"{out}:/out", "--", "touch", "/out/ran")
        assert (ran.returncode, (out / "ran").exists()) == (125, False), flags
    (out / "cache/layers").mkdir(parents=True)
    monkeypatch.setenv("AGENTBOX_CACHE", str(out / "cache"))
    command("exec", "--write", f"{out}:/out", "--", "touch", "/out/cache/layers/ran")
    assert not (out / "cache/layers/ran").exists()


def test_the_command_says_what_it_did_not_write(out):
    ran = command("exec", "--write", f"{out}:/out", "--", "ln", "-s", "/etc", "/out/escape")
    assert "/out/escape" in ran.stderr


def test_only_gits_sample_hooks_are_left_out_without_a_violation(out):
    script = "cd /out; mkdir -p new/.git/hooks; touch new/.git/hooks/a.sample; ln -s /etc b.sample"
    with agentbox.Sandbox(spare_cells=0) as box:
        result = box.exec(["sh", "-ec", script], write=f"{out}:/out").check()
    assert set(result.files_omitted) == {"/out/new/.git/hooks/a.sample", "/out/b.sample"}
    assert [each.target for each in result.violations] == ["/out/b.sample"]


def test_tenants_cannot_share_one(out):
    with pytest.raises(PolicyError, match="tenant"):
        agentbox.Sandbox(Policy(filesystem={"write": [out]}, tenants={"a": {}}))
