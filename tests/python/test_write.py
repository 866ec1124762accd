"""filesystem.write: a folder of the host that gets what a cell writes in it."""

import os
import socket
import subprocess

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
