"""The command line. tests/cpp/public/command_test.cpp has its exit statuses."""

import base64
import json
import os
import signal
import socket
import subprocess

import pytest
from support import COMMAND, PATIENCE, Sleeper, eventually

import agentbox


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, input=b""):
    return subprocess.run(
        [COMMAND, *arguments], input=input, capture_output=True, timeout=PATIENCE, check=False
    )


def test_the_extension_tells_the_language(tmp_path):
    (tmp_path / "a.sh").write_text("echo $((6 * 7))")
    (tmp_path / "a.txt").write_text("echo 1")
    assert command("run", "a.sh").stdout == b"42\n"
    assert b"name it with -l" in command("run", "a.txt").stderr
    assert command("run", "a.txt", "-l", "bash").stdout == b"1\n"
    assert command("run", "-", input=b"print(2)").stdout == b"2\n"


@pytest.mark.parametrize("code", ["[print(1), print(2)]", "-1; print(1); print(2)"])
def test_code_arrives_as_it_was_given(code):
    assert command("run", "-c", code).stdout == b"1\n2\n"


def test_streams_pass_through_whole():
    data = bytes(range(256)) * 40_000
    ran = command("exec", "--", "tee", "/dev/stderr", input=data)
    assert (ran.returncode, ran.stdout == data, ran.stderr.endswith(data)) == (0, True, True)


def test_streams_pass_through_as_they_come():
    with subprocess.Popen(
        [COMMAND, "exec", "--", "head", "-n2"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(b"one\ntwo\n")
        assert process.stdout.read() == b"one\ntwo\n"
        assert process.wait(PATIENCE) == 0  # Its input is still open.


def count_input(stdin):
    argv = [COMMAND, "exec", "--", "wc", "-c"]
    ran = subprocess.run(argv, stdin=stdin, capture_output=True, timeout=PATIENCE, check=False)
    return ran.returncode, ran.stdout, b"cannot read the standard input" in ran.stderr


def test_an_input_that_breaks_off_is_not_taken_for_the_whole():
    sender, receiver = socket.socketpair()
    with receiver:
        with sender:
            sender.sendall(b"half")
            receiver.sendall(b"left unread, so that closing resets the connection")
        assert count_input(receiver) == (125, b"", True)


def test_a_file_as_input_is_a_file_from_where_it_was_left(tmp_path):
    (tmp_path / "input").write_text("read rest")
    source = "import mmap; print(mmap.mmap(0, 0, prot=mmap.PROT_READ)[:])"
    with open(tmp_path / "input", "rb", buffering=0) as file:
        file.read(5)
        assert subprocess.check_output([COMMAND, "run", "-c", source], stdin=file) == b"b'rest'\n"


def test_a_folder_is_no_input(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    assert count_input(folder) == (125, b"", True)
    os.close(folder)


def test_what_nohup_and_a_closed_terminal_leave_is_an_empty_input():
    controller, terminal = os.openpty()
    os.close(terminal)
    for stream in (controller, os.open(os.devnull, os.O_WRONLY)):
        assert count_input(stream) == (0, b"0\n", False)
        os.close(stream)


def test_a_closed_pipe_ends_the_program():
    script = f"'{COMMAND}' exec -- sh -c 'yes | head -c 1G' | head -n1; echo ${{PIPESTATUS[0]}}"
    assert subprocess.check_output(["bash", "-c", script], stdin=subprocess.DEVNULL) == b"y\n141\n"


def test_json_has_the_whole_result():
    ran = command(
        "run", "--json", "-c", "import os; os.write(1, b'a\\xff'); open('f', 'w').write('x'); exit(3)"
    )
    result = json.loads(ran.stdout)
    assert (ran.returncode, result["outcome"], result["ok"], result["exit_code"], result["signal"]) == (
        3,
        "exited",
        False,
        3,
        None,
    )
    assert (result["stdout"], base64.b64decode(result["stdout_base64"])) == ("a\ufffd", b"a\xff")
    assert "stderr_base64" not in result
    assert result["files"] == {"f": "eA=="}
    same_in_python = agentbox.exec(["true"])
    assert result["enforced"] == vars(same_in_python.enforced)
    assert result["usage"].keys() == vars(same_in_python.usage).keys()


def test_json_has_the_tails_of_streams_that_were_cut():
    script = "seq 9000; seq 9000 >&2; printf '\\377' >&2"
    result = json.loads(
        command("exec", "--json", "--set", "limits.output=1K", "--", "sh", "-c", script).stdout
    )
    assert result["stdout_tail"].endswith("\n9000\n")
    assert base64.b64decode(result["stderr_tail_base64"]).endswith(b"\n9000\n\xff")


def test_output_overwrites_only_if_asked_and_loses_nothing(tmp_path):
    def write(text, *flags):
        return command("run", "--output", "out", *flags, "-l", "bash", "-c", f"echo {text} > f")

    assert write("one").returncode == 0
    refused = write("two")
    assert (refused.returncode, (tmp_path / "out/f").read_text()) == (125, "one\n")
    [kept] = tmp_path.glob("out/*/f")
    assert kept.read_text() == "two\n"
    assert kept.parent.name.encode() in refused.stderr
    assert write("three", "--overwrite").returncode == 0
    assert (tmp_path / "out/f").read_text() == "three\n"


def test_a_bad_output_folder_is_refused_before_the_code_runs(tmp_path):
    (tmp_path / "file").touch()
    ran = command("run", "--output", "file", "-c", "print('ran')")
    assert (ran.returncode, ran.stdout) == (125, b"")


def test_a_file_name_from_the_cell_cannot_drive_the_terminal():
    ran = command("run", "--output", "out", "-c", "import os; os.symlink('x', '\\x1b[2J')")
    assert ran.stderr.endswith(b"agentbox: left out \\x1b[2J: a link\n")


def test_a_signal_cancels_and_keeps_the_files(tmp_path):
    sleeper = Sleeper()
    arguments = [COMMAND, "run", "--output", "out", "-l", "bash", "-c", f"touch f; {' '.join(sleeper.argv)}"]
    with subprocess.Popen(arguments, stdin=subprocess.DEVNULL) as process:
        eventually(sleeper.pids)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 143
    assert (tmp_path / "out/f").exists()
    assert not sleeper.pids()


def test_a_signal_cancels_although_nobody_reads_the_output():
    sleeper = Sleeper()
    script = f"head -c 20M /dev/zero & sleep 0.3; {' '.join(sleeper.argv)}"
    with subprocess.Popen(
        [COMMAND, "run", "-l", "bash", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        eventually(sleeper.pids)
        process.terminate()
        assert process.wait(PATIENCE) == 143


def test_flags_override_the_policy_file(tmp_path):
    (tmp_path / "p.toml").write_text('[limits]\nmemory = "1G"\ndisk = "7M"\n')
    flags = "--policy p.toml --preset large --memory 2g --timeout 5 --isolation container --read .:/data"
    shown = command("policy", "show", *flags.split(), "--env", "A=[b,c]=d", "--set", "limits.cpus=none")
    assert agentbox.Policy.from_toml(shown.stdout.decode()) == agentbox.Policy(
        preset="large",
        limits={"memory": "2G", "disk": "7M", "timeout": 5, "cpus": None},
        filesystem={"read": [f"{tmp_path}:/data"]},
        environment={"A": "[b,c]=d"},
    )


def test_inputs_and_variables_reach_the_cell(tmp_path):
    (tmp_path / "f").write_text("read ")
    ran = command("run", "--read", "f:/f", "--env", "A=set", "-l", "bash", "-c", "cat /f; echo $A")
    assert ran.stdout == b"read set\n"
