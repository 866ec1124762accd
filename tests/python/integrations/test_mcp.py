"""`agentbox mcp`, and a server confined by `agentbox exec`, from the official client."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from manual import snippets
from mcp import Client, StdioServerParameters
from support import COMMAND, Sleeper, command, eventually


def client(*flags, **variables):
    path = f"{COMMAND.parent}:{os.environ['PATH']}"
    return Client(
        StdioServerParameters(command=str(COMMAND), args=list(flags), env={"PATH": path, **variables})
    )


def configured(index):
    [entry] = json.loads(snippets("MCP", "json")[index])["mcpServers"].values()
    assert entry["command"] == COMMAND.name
    return client(*entry["args"])


async def call(connected, name, **arguments):
    result = await connected.call_tool(name, arguments)
    return bool(result.is_error), result.content[0].text


async def test_the_snippet_runs_code_and_commands_and_moves_files():
    async with configured(0) as mcp:
        assert await call(mcp, "write_file", path="a/n.txt", content="41") == (False, "Written.")
        await call(mcp, "run_code", code="n = int(open('a/n.txt').read())")
        assert "42" in (await call(mcp, "run_code", code="n + 1"))[1]
        assert "43" in (await call(mcp, "run_code", code="console.log(43)", language="javascript"))[1]
        assert not (await call(mcp, "run_command", command="cp a/n.txt a/m.txt"))[0]
        assert await call(mcp, "read_file", path="a/m.txt") == (False, "41")
        assert await call(mcp, "list_files", path="a") == (False, "file 2 'm.txt'\nfile 2 'n.txt'")
        await call(mcp, "write_file", path="b", content="/wA=", encoding="base64")
        assert (await mcp.call_tool("read_file", {"path": "b"})).content[0].resource.blob == "/wA="

        plot = "import matplotlib.pyplot as p; p.plot([1, 2]); p.savefig('p.png')"
        [_, shown] = (await mcp.call_tool("run_code", {"code": plot})).content
        [read] = (await mcp.call_tool("read_file", {"path": "p.png"})).content
        for image in shown, read:
            assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(b"\x89PNG")


async def test_failures_set_is_error_and_the_model_cannot_widen_the_policy(tmp_path):
    (tmp_path / "secret").write_text("of the host")
    async with client("mcp", "--timeout", "1s", "--audit-log", "log", "--agent", "desk") as mcp:
        arguments = {
            name for tool in (await mcp.list_tools()).tools for name in tool.input_schema["properties"]
        }
        assert arguments == {"code", "language", "timeout", "command", "path", "content", "encoding"}
        for name, given, words in [
            ("run_code", {"code": "1 / 0"}, "ZeroDivisionError"),
            ("run_code", {"code": "", "language": "cobol"}, "cobol"),
            ("run_command", {"command": "exit 3"}, "exited with 3"),
            ("run_command", {"command": "sleep 20", "timeout": 600}, "time"),
            ("run_command", {"command": "true", "timeout": -1}, "greater than 0"),
            ("run_command", {"command": f"cat {tmp_path}/secret", "read": [str(tmp_path)]}, "No such file"),
            ("read_file", {"path": str(tmp_path / "secret")}, "No such file"),
            ("read_file", {"path": "/dev/zero"}, "/dev/zero"),
            ("write_file", {"path": "/usr/marker", "content": ""}, "Read-only"),
            ("write_file", {"path": "a", "content": "?", "encoding": "base64"}, "not base64"),
        ]:
            failed, text = await call(mcp, name, **given)
            assert failed and words in text, (given, text)
    assert '"agent":"desk"' in (tmp_path / "log").read_text()


async def test_cancelling_ends_the_process_and_keeps_the_session():
    sleeper = Sleeper()
    async with client("mcp") as mcp:
        await call(mcp, "run_code", code="kept = 42")
        running = asyncio.create_task(call(mcp, "run_command", command=" ".join(sleeper.argv)))
        await asyncio.to_thread(eventually, sleeper.pids)
        running.cancel()
        await asyncio.to_thread(eventually, lambda: not sleeper.pids())
        assert "42" in (await call(mcp, "run_code", code="kept"))[1]
        await call(mcp, "run_command", command=" ".join(sleeper.argv) + " &")
        await asyncio.to_thread(eventually, sleeper.pids)
    eventually(lambda: not sleeper.pids())


async def test_a_session_that_ended_is_replaced():
    async with client("mcp", "--set", "observe.stop_on=high") as mcp:
        assert (await call(mcp, "run_command", command="touch kept /usr/marker; sleep 20"))[0]
        answers = [await call(mcp, "list_files") for _ in range(2)]
    assert answers[0][0] and "stopped at a violation" in answers[0][1]
    assert answers[1] == (False, "file 0 'kept'")


async def test_the_files_of_an_idle_session_go_to_the_next():
    async with client("mcp", "--set", "limits.session_idle=2s") as mcp:
        await call(
            mcp, "run_command", command="mkdir d; echo echo kept > d/run; chmod +x d/run; ln -s d link"
        )
        await asyncio.sleep(3)
        answers = [await call(mcp, "run_command", command="d/run") for _ in range(2)]
    assert answers[0][0] and "with the files of /workspace except ['link']" in answers[0][1]
    assert (answers[1][0], answers[1][1].strip()) == (False, "kept")


async def test_a_file_that_ends_the_session_does_not_end_the_next_or_take_others_with_it():
    async with client("mcp", "--isolation", "process", "--set", "limits.disk=4MiB") as mcp:
        fill = "echo 42 >kept; for name in a b; do head -c 3000000 /dev/zero >$name; done; sleep 20"
        await call(mcp, "run_command", command=fill)
        answers = [await call(mcp, "run_command", command="cat kept") for _ in range(3)]
    assert "with the files of /workspace except" in answers[0][1]
    assert answers[1:] == [(False, "42")] * 2


async def test_commands_share_a_shell():
    async with client("mcp") as mcp:
        await call(mcp, "run_command", command="cd /tmp; export KEPT=42")
        assert (await call(mcp, "run_command", command="echo $PWD $KEPT"))[1].strip() == "/tmp 42"
        assert "show_diff" not in [tool.name for tool in (await mcp.list_tools()).tools]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name in "abc":
        (folder / name).write_text("old\n")
    return folder


async def test_an_overlays_diff_is_shown_and_kept_current_in_a_file(project, tmp_path):
    async with client("mcp", "--overlay", "project", "--diff", "work.diff") as mcp:
        assert await call(mcp, "show_diff") == (False, "There are no changes.\n")
        await call(mcp, "run_command", command="echo new > a; rm b")
        await asyncio.to_thread(eventually, lambda: "+new" in (tmp_path / "work.diff").read_text())
        whole, one = (await call(mcp, "show_diff"))[1], (await call(mcp, "show_diff", path="/workspace/b"))[1]
        assert "+new" in whole and "deleted file" in one and "+new" not in one
        await call(mcp, "write_file", path="d", content="last\n")
    assert (project / "a").read_text() == "old\n"
    subprocess.run(["git", "apply", "../work.diff"], cwd=project, check=True)
    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "a": "new\n",
        "c": "old\n",
        "d": "last\n",
    }


async def test_an_overlays_work_outlives_its_session_and_is_kept_with_no_option(project, tmp_path):
    flags = ("mcp", "--overlay", "project", "--set", "observe.stop_on=high")
    async with client(*flags, XDG_STATE_HOME=str(tmp_path)) as mcp:
        await call(mcp, "run_command", command="echo new > a; rm b; touch /usr/marker; sleep 20")
        answers = [await call(mcp, "run_command", command="ls; cat a") for _ in range(2)]
        assert answers[1][1].split() == ["a", "c", "new"]
    [kept] = tmp_path.glob("agentbox/kept/*/changes.diff")
    assert "+new" in kept.read_text() and "deleted file" in kept.read_text()


async def test_commits_outlive_their_session_and_the_server(project, tmp_path):
    subprocess.run(
        "git init -q; git add .; git -c user.name=U -c user.email=u@x commit -qm First",
        shell=True,
        cwd=project,
        check=True,
    )
    flags = ("mcp", "--overlay", "project", "--set", "observe.stop_on=high")
    async with client(*flags, XDG_STATE_HOME=str(tmp_path)) as mcp:
        await call(mcp, "run_command", command="echo new > a; git stash; touch /usr/marker; sleep 20")
        answers = [await call(mcp, "run_command", command="git stash show -p") for _ in range(2)]
        assert "+new" in answers[1][1]
    [kept] = tmp_path.glob("agentbox/kept/*")
    shutil.copytree(kept / "git", project, dirs_exist_ok=True)
    stash = (kept / "refs").read_text().split()[-1]
    assert subprocess.check_output(["git", "show", f"{stash}:a"], cwd=project) == b"new\n"


def test_a_diff_may_not_replace_a_file_of_the_project(project):
    ran = command("mcp", "--overlay", project, "--diff", project / "a")
    assert ran.returncode == 125 and (project / "a").read_text() == "old\n"


async def test_the_snippet_confines_another_server(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("of the host")
    (tmp_path / "notes-server").mkdir()
    source = """
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("notes", log_level="CRITICAL")

        @server.tool()
        def note(path: str) -> str:
            return open(path).read()

        server.run("stdio")
    """
    (tmp_path / "notes-server/main.py").write_text(textwrap.dedent(source))
    (tmp_path / "notes-server/own").write_text("its own")
    async with Client(StdioServerParameters(command=sys.executable, args=["notes-server/main.py"])) as free:
        assert await call(free, "note", path=str(secret)) == (False, "of the host")
    async with configured(1) as confined:
        assert await call(confined, "note", path="/server/own") == (False, "its own")
        assert (await call(confined, "note", path=str(secret)))[0]


@pytest.mark.parametrize(
    ("python", "words"),
    [("/nonexistent", "cannot run /nonexistent"), ("/usr/bin/python3", "cannot import agentbox")],
)
def test_a_missing_interpreter_or_module_is_explained(python, words, monkeypatch):
    monkeypatch.setenv("AGENTBOX_PYTHON", python)
    ran = command("mcp")
    assert (ran.returncode, ran.stdout) == (125, "") and words in ran.stderr


def test_nothing_is_imported_from_the_current_folder(tmp_path):
    for name in ("json", "mcp", "agentbox"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    assert command("mcp").returncode == 0
