"""The command delivers all of a program's work, or says so and keeps it."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, PATIENCE, command


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("repo/a", "data/a", "main.sh", "policy.toml"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("# mine\n")


def run(flags, script, **options):
    return command("exec", *flags.split(), "--", "sh", "-c", script, **options)


def kept():
    [folder] = Path("state/agentbox/kept").resolve().iterdir()
    return folder


@pytest.mark.parametrize("flags", ["--output out", "--overlay repo --apply", "--overlay repo --diff d"])
def test_a_file_that_is_left_out_or_masked_fails_a_success(flags, monkeypatch):
    monkeypatch.setenv("KEY", "postgres")
    Path("policy.toml").write_text('[secrets.KEY]\nfrom_env = "KEY"\nfile = true\n')
    for script, status in [
        ("truncate -s 1T f", 125),
        ("echo postgres > f", 125),
        ("mkfifo f", 0),
        ("truncate -s 1T f; exit 3", 3),
    ]:
        ran = run(f"{flags} --policy policy.toml", script)
        assert (ran.returncode, " f: " in ran.stderr) == (status, True)


@pytest.mark.parametrize(
    "flags",
    [
        "--diff log",
        "--diff link",
        "--diff log.000000000003",
        "--diff policy.toml",
        "--diff main.sh",
        "--diff data/a",
        "--diff repo/a",
        "--output data",
        "--output repo/",
        "--output log",
    ],
)
def test_an_output_that_names_a_record_or_an_input_is_refused(flags):
    Path("link").symlink_to("log")
    assert run("--audit-log log", "true").returncode == 0
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    inputs = "--audit-log log --policy policy.toml --read data:/data --overlay repo"
    ran = command("run", "main.sh", *inputs.split(), *flags.split())
    assert (ran.returncode, "; name another" in ran.stderr) == (125, True)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_batchs_results_cannot_go_to_the_audit_log():
    ran = command("batch", "-", "--audit-log", "log", "--results", "log")
    assert (ran.returncode, "is the audit log" in ran.stderr) == (125, True)


@pytest.mark.parametrize("name", ["log", "log.000000000001", "data/a"])
def test_the_code_cannot_choose_such_a_name_either(name):
    ran = run("--audit-log log --read data:/data --output . --overwrite", f"mkdir data; echo cell > {name}")
    [saved] = Path().glob(f"agentbox-*/{name}")
    assert (ran.returncode, saved.read_text(), Path("data/a").read_text()) == (125, "cell\n", "# mine\n")
    assert command("audit", "verify", "log").returncode == 0


def test_outputs_may_be_inside_an_input_again_and_again():
    for text in ("one", "two"):
        assert (
            run("--overlay repo --diff repo/d --output repo/out --overwrite", f"echo {text} > f").returncode
            == 0
        )
    assert (Path("repo/out/f").read_text(), Path("repo/d").read_text().endswith("+two\n")) == ("two\n", True)
    assert run("--overlay repo --diff /dev/stdout", "echo out; rm a").stdout.startswith("out\ndiff --git a/a")


@pytest.mark.root
@pytest.mark.parametrize(
    "flags", ["--overlay repo --diff small/d", "--output small", "--overlay small --apply"]
)
def test_a_full_disk_damages_nothing_and_the_work_is_kept(flags):
    os.mkdir("small")
    # The tests have a mount namespace of their own.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "small", "small"], check=True)
    try:
        Path("small/d").write_text("earlier")
        ran = run(flags, "echo x > a; seq 99999 > z")
        assert (ran.returncode, os.listdir("small"), Path("small/d").read_text()) == (125, ["d"], "earlier")
    finally:
        subprocess.run(["umount", "small"], check=True)
    assert (f"kept in {kept()}" in ran.stderr, sorted(os.listdir(kept() / "files"))) == (True, ["a", "z"])


def test_files_are_saved_although_the_output_cannot_be_written():
    script = f"'{COMMAND}' exec --output out -- sh -c 'touch piped; yes' | head -n1; echo ${{PIPESTATUS[0]}}"
    assert subprocess.check_output(["bash", "-c", script], stdin=subprocess.DEVNULL) == b"y\n141\n"
    with open("/dev/full", "w") as full:
        ran = run(
            "--output out", "touch full; yes", capture_output=False, stdout=full, stderr=subprocess.PIPE
        )
    assert (ran.returncode, "No space" in ran.stderr, sorted(os.listdir("out"))) == (
        125,
        True,
        ["full", "piped"],
    )


def test_a_shell_applies_only_a_success_and_keeps_the_rest():
    def shell(script):
        return command("shell", "--overlay", "repo", "--apply", input=script, stdin=None)

    ran = shell("printf '\\0' > binary; rm a; exit 1")
    assert (ran.returncode, os.listdir("repo"), f"kept in {kept()}" in ran.stderr) == (1, ["a"], True)
    assert (kept() / "files/binary").read_bytes() == b"\0"
    assert "deleted file" in (kept() / "changes.diff").read_text()
    ran = shell("mv a b")
    assert (ran.returncode, os.listdir("repo"), f"earlier work is kept in {kept()}" in ran.stderr) == (
        0,
        ["b"],
        True,
    )


def test_a_shell_that_outlives_its_session_keeps_its_changes():
    flags = ["--overlay", "repo", "--set", f"limits.session_lifetime={PATIENCE // 10}"]
    ran = command("shell", *flags, input="echo work > f; sleep 500", stdin=None)
    assert (ran.returncode, (kept() / "files/f").read_text()) == (124, "work\n")


@pytest.mark.parametrize("hangups", [0, 2])
@pytest.mark.parametrize("flags", ["--overlay repo --apply", ""])
def test_closing_a_shells_terminal_keeps_its_work_and_applies_none(flags, hangups):
    controller, terminal = os.openpty()
    with subprocess.Popen(
        [COMMAND, "shell", *flags.split()], stdin=terminal, stdout=terminal, stderr=terminal
    ) as shell:
        os.close(terminal)
        os.write(controller, b"echo work > f; echo do''ne\n")
        seen = b""
        while b"done" not in seen:
            seen += os.read(controller, 4096)
        os.close(controller)
        for _ in range(hangups):
            shell.send_signal(signal.SIGHUP)
        # Whichever it meets first: a failed write, a hangup, or the end of input, which cancels the call.
        assert shell.wait(PATIENCE) in (125, 128 + signal.SIGHUP, 128 + signal.SIGKILL)
    assert (os.listdir("repo"), (kept() / "files/f").read_text()) == (["a"], "work\n")


def test_a_saved_diff_has_a_binary_file(tmp_path):
    (tmp_path / "project").mkdir()
    options = ["--overlay", tmp_path / "project", "--diff", tmp_path / "diff"]
    assert command("exec", *options, "--", "sh", "-c", r"printf 'a\0b' > logo.png").returncode == 0
    subprocess.run(["git", "apply", "../diff"], cwd=tmp_path / "project", check=True)
    assert (tmp_path / "project/logo.png").read_bytes() == b"a\0b"


def test_a_binary_file_that_a_shells_diff_only_names_is_kept():
    assert (
        command("shell", "--overlay", "repo", stdin=None, input=r"printf 'a\0b' > logo.png").returncode == 0
    )
    assert (kept() / "files/logo.png").read_bytes() == b"a\0b"


def test_a_report_that_cannot_be_written_whole_leaves_the_last():
    run("--audit-log log", "true")
    report = [COMMAND, "audit", "report", "log", "--output", "report.html"]
    subprocess.run(report, check=True)
    before = Path("report.html").read_bytes()
    assert subprocess.run(["prlimit", "--fsize=1000", *report], check=False).returncode == -signal.SIGXFSZ
    assert Path("report.html").read_bytes() == before
