"""Host paths that a policy or a call declares."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest
from hosts import after
from support import attempt, printed, unconfined

import agentbox

pytestmark = pytest.mark.guest


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub/a.txt").write_text("alpha")
    return folder


def in_own_mounts(set_up, script):
    """Runs a Python script after a shell command, in a mount namespace that ends with it."""
    right_to_mount = ["unshare", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    command = [*right_to_mount, *after(set_up), sys.executable, "-c"]
    script = "import agentbox\n" + textwrap.dedent(script)
    return subprocess.run([*command, script], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.mark.parametrize(
    "at",
    ["/data", "/mnt/deep/data", "/workspace/data", "/tmp/x/data", "/usr/src/app", "/etc/app", "/usr/share"],
)
def test_an_input_appears_where_it_is_asked_to(either_box, data, at):
    result = either_box.run(f"print(open('{at}/sub/a.txt').read())", read=[f"{data}:{at}"])
    assert (result.stdout, result.files, result.files_omitted) == ("alpha\n", {}, {})


def test_it_appears_at_its_own_path_by_default(box, data, monkeypatch):
    monkeypatch.chdir(data)
    assert box.exec(["cat", f"{data}/sub/a.txt"], read="./sub/a.txt").stdout == "alpha"
    assert box.exec(["ls", "-A"], read=[data / "sub"], cwd=data).stdout == "sub\n"


def test_a_call_with_inputs_is_still_warm(box, data):
    assert box.run("1", read=[f"{data}:/data"]).enforced.warm


def test_an_input_lasts_for_its_call_alone(box, data):
    probe = attempt("os.stat('/data')")
    assert printed(box, probe, read=[f"{data}:/data"]) == "done"
    assert printed(box, probe) == "ENOENT"


def test_one_input_can_be_inside_another(box, data):
    read = [f"{data}/sub/a.txt:/data/sub/new/b.txt", f"{data}:/data"]
    assert box.exec(["cat", "/data/sub/a.txt", "/data/sub/new/b.txt"], read=read).stdout == "alphaalpha"
    assert not (data / "sub/new").exists()


def test_each_call_sees_the_input_as_it_is_now(data):
    policy = agentbox.Policy(filesystem={"read": [f"{data}/sub/a.txt:/a.txt"]})
    with agentbox.Sandbox(policy) as box:
        for text in ("one", "two", "three"):
            (data / "new").write_text(text)
            (data / "new").rename(data / "sub/a.txt")
            assert box.exec(["cat", "/a.txt"]).stdout == text


@pytest.mark.parametrize(
    "statement",
    [
        "open(top + '/sub/a.txt', 'a')",
        "open(top + '/new', 'w')",
        "os.chmod(top + '/sub/a.txt', 0o666)",
        "os.utime(top + '/sub/a.txt')",
        "os.remove(top + '/sub/a.txt')",
    ],
)
@pytest.mark.parametrize("at", ["/data", "/workspace/data"])
def test_an_input_cannot_be_changed(box, data, statement, at):
    assert printed(box, attempt(statement, f"top = '{at}'"), read=[f"{data}:{at}"]) == "EROFS"
    assert unconfined(attempt(statement, f"top = '{data}'")) == "done"


def test_making_a_place_for_an_input_leaves_the_root_read_only(box, data):
    probe = "import os; print([bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ('/', '/usr', '/usr/src')])"
    assert printed(box, probe, read=[f"{data}:/data", f"{data}:/usr/src/app"]) == "[True, True, True]"


def test_a_link_in_an_input_does_not_lead_to_the_host(box, data, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (data / "link").symlink_to(tmp_path / "secret")
    assert (data / "link").read_text() == "secret"
    assert printed(box, attempt("open('/data/link')"), read=[f"{data}:/data"]) == "ENOENT"


def test_a_socket_in_an_input_is_dead_even_if_it_comes_late(box, data):
    probe = attempt("socket.socket(socket.AF_UNIX).connect(path)", "import sys; path = sys.argv[-1]")
    waits = "import os, time\nprint(end='.')\nwhile 's' not in os.listdir('/data'): time.sleep(0.01)\n"
    with socket.socket(socket.AF_UNIX) as server:

        def listen(text):
            if text == ".":
                server.bind(str(data / "t"))
                server.listen()
                (data / "t").chmod(0o777)
                (data / "t").rename(data / "s")

        result = box.exec(
            [sys.executable, "-uc", waits + probe, "/data/s"], read=[f"{data}:/data"], on_stdout=listen
        )
        assert result.stdout == ".ECONNREFUSED\n"
        assert subprocess.check_output([sys.executable, "-c", probe, data / "s"]) == b"done\n"


def test_a_pipe_in_an_input_carries_nothing(box, data):
    os.mkfifo(data / "pipe")
    (data / "pipe").chmod(0o666)
    host_end = os.open(data / "pipe", os.O_RDWR | os.O_NONBLOCK)
    os.write(host_end, b"secret")
    assert (
        printed(
            box, "import os; print(os.read(os.open('/data/pipe', os.O_NONBLOCK), 9))", read=[f"{data}:/data"]
        )
        == "b''"
    )
    writing = attempt("os.open('/data/pipe', os.O_WRONLY | os.O_NONBLOCK)")
    # Landlock refuses it. Without Landlock, the cell's pipe has no reader.
    assert printed(box, writing, read=[f"{data}:/data"]) in ("EACCES", "ENXIO")
    assert unconfined(f"import os; print(os.read(os.open('{data}/pipe', os.O_NONBLOCK), 9))") == "b'secret'"
    os.close(host_end)


def test_private_files_are_readable(box, data):
    for path in (data, data / "sub", data / "sub/a.txt"):
        path.chmod(0o700)
    assert box.exec(["cat", "/data/sub/a.txt"], read=[f"{data}:/data"]).stdout == "alpha"
    assert box.exec(["cat", "/a"], read=[f"{data}/sub/a.txt:/a"]).stdout == "alpha"


@pytest.mark.root
def test_files_are_readable_whoever_owns_them(box, data):
    (data / "b.txt").write_text("beta")
    for owner, path in enumerate((data, data / "sub", data / "sub/a.txt", data / "b.txt"), 1234):
        os.chown(path, owner, owner)
        path.chmod(0o700)
    assert box.exec(["cat", "/data/sub/a.txt", "/data/b.txt"], read=[f"{data}:/data"]).stdout == "alphabeta"


@pytest.mark.root
def test_a_large_input_is_shown_as_it_is_at_each_call(data):
    set_up = f"mount -t tmpfs --make-shared x {data}; cd {data}; mkdir -p a/b mounted; seq 12000 | xargs touch; chown -R 1234 ."
    script = f"""
        import subprocess
        for change, name in [
            ("echo old > 7; chown 4321 7; chmod 600 7", "7"),
            ("umask 077; echo private > a/b/new", "a/b/new"),
            ("mount -t tmpfs x mounted; echo inner > mounted/f", "mounted/f"),
        ]:
            agentbox.exec(["true"], read="{data}:/data")
            subprocess.run(change, shell=True, check=True, cwd="{data}")
            print(agentbox.exec(["cat", "/data/" + name], read="{data}:/data").stdout, end="")
    """
    assert in_own_mounts(set_up, script) == "old\nprivate\ninner"


@pytest.mark.parametrize("sharing", ["shared", "private"])
def test_a_later_mount_is_shown_or_named(data, sharing):
    set_up = f"mount -t tmpfs --make-{sharing} x {data}; cd {data}; mkdir old new other; mount -t tmpfs x old"
    script = """
        import subprocess
        with agentbox.Sandbox() as box:
            changes = "umount old && touch old/under && mount -t tmpfs x new && touch new/over"
            subprocess.run(changes, shell=True, check=True)
            uses = [{"read": f"./{name}:/data", "cwd": "/data"} for name in ("old", "new", ".", "other")]
            for use in [*uses, {"overlay": "new"}]:
                try:
                    print(sorted(box.exec(["find", "-type", "f", "-printf", "%f "], **use).stdout.split()))
                except agentbox.PolicyError as error:
                    print("make-rshared" in str(error))
    """
    shown = [["under"], ["over"], ["over", "under"], [], ["over"]]
    expected = shown if sharing == "shared" else [True, True, True, [], True]
    assert in_own_mounts(set_up, script).splitlines() == [str(each) for each in expected]


@pytest.mark.root
def test_a_submount_is_shown_and_is_read_only_too(data):
    set_up = (
        f"mkdir '{data}/a b'; mount -t tmpfs -o noexec,nosuid x '{data}/a b'; echo inner > '{data}/a b/f'"
    )
    probe = attempt("print(open('/data/a b/f').read(), end=''); open('/data/a b/f', 'w')")
    assert (
        in_own_mounts(set_up, f"print(agentbox.run({probe!r}, read='{data}:/data').stdout)") == "inner\nEROFS"
    )


@pytest.mark.root
def test_private_files_are_copied_where_owners_cannot_be_mapped(data):
    set_up = f"mount -t ramfs x {data}; umask 077; echo small > {data}/f; head -c 2M /dev/zero > {data}/big; umask 022"
    script = f"""
        print(agentbox.exec(["cat", "/data/f"], read="{data}:/data").stdout, end="")
        try:
            agentbox.Sandbox(agentbox.Policy(limits={{"disk": "1M"}})).run("1", read="{data}:/data")
        except agentbox.PolicyError as error:
            print("chmod -R o+rX" in str(error))
    """
    assert in_own_mounts(set_up, script) == "small\nTrue"


@pytest.mark.root
def test_sockets_are_covered_where_no_overlay_can_be_made(data, tmp_path):
    # Overlays stack only two deep.
    set_up = (
        f"cd {tmp_path}; mkdir base empty one two; mount -t tmpfs x base; mkfifo -m 666 base/pipe; echo kept > base/f;"
        "mount -t overlay -o lowerdir=base:empty x one; mount -t overlay -o lowerdir=one:empty x two"
    )
    script = (
        f"print(agentbox.exec(['sh', '-c', 'cat /d/f; stat -c %F /d/pipe'], read='{tmp_path}/two:/d').stdout)"
    )
    assert in_own_mounts(set_up, script) == "kept\nregular empty file"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("{tmp}/dta", 'does not exist; did you mean "{tmp}/data"'),
        ("{tmp}/data:relative", "not an absolute path in the cell"),
        ("{tmp}/data:/data:rw", "read-only"),
        ("{tmp}/data:/", "needs"),
        ("{tmp}/data:/workspace", "needs"),
        ("{tmp}/data:/data/../proc/x", "needs"),
        ("{tmp}/data:/etc/passwd", "in the way"),
        ("/proc:/host", "kernel"),
        ("/dev/null:/x", "not a regular file"),
    ],
)
def test_a_bad_input_is_refused(box, data, tmp_path, spec, message):
    with pytest.raises(agentbox.PolicyError) as refusal:
        box.run("1", read=[spec.format(tmp=tmp_path)])
    assert message.format(tmp=tmp_path) in str(refusal.value)


def test_two_inputs_cannot_share_a_place(box, data):
    with pytest.raises(agentbox.PolicyError, match="two paths"):
        box.run("1", read=[f"{data}:/data", f"{data}/sub:/data/"])
