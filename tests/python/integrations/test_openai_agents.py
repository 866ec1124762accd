"""The OpenAI Agents SDK, with its own scripted model."""

import io
import json
from pathlib import Path

import agents
import pytest
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig, errors
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext
from manual import run_snippet
from openai.types.responses import ResponseFunctionShellToolCall
from support import eventually
from task_images import box_of

import agentbox
from agentbox.integrations.openai_agents import AgentboxSandboxClient, AgentboxTools

agents.set_tracing_disabled(True)
DONE = [assistant_message("Done.")]


def shell(*commands, **action):
    fields = {"id": "s", "call_id": "s", "status": "completed", "type": "shell_call"}
    return [ResponseFunctionShellToolCall(action={"commands": list(commands)} | action, **fields)]


def last_output(call):
    return call.input[-1]["output"]


def test_the_tools_snippet():
    plot = "import matplotlib.pyplot as p; p.plot([1, int(open('n').read())]); 6 * 7"
    model = ScriptedModel(
        [
            shell("echo 2 >n; cat n; kept=3", "exit $kept"),
            [function_call("run_python", {"code": plot}, call_id="p")],
            DONE,
        ]
    )
    assert run_snippet("OpenAI Agents SDK", model=model)["result"].final_output == "Done."
    assert [(each["stdout"], each["outcome"]["exit_code"]) for each in last_output(model.calls[1])] == [
        ("2\n", 0),
        ("", 3),
    ]
    [tool] = [each for each in model.calls[0].tools if each.name == "run_python"]
    assert all(fact in tool.description for fact in ("notebook", "4 GiB of memory", "no network", "pandas"))
    text, image = last_output(model.calls[2])
    assert "42" in text["text"] and image["image_url"].startswith("data:image/png;base64,iVBOR")


@pytest.mark.parametrize(("limit", "asked"), [("0.5s", 600_000), ("60s", 500)])
async def test_the_shorter_timeout_holds(limit, asked):
    model = ScriptedModel([shell("sleep 20", "echo never", timeout_ms=asked), DONE])
    with AgentboxTools(agentbox.Policy(limits={"timeout": limit})) as box:
        await agents.Runner.run(agents.Agent("a", model=model, tools=[box.shell_tool()]), "Go.")
    assert [each["outcome"]["type"] for each in last_output(model.calls[1])] == ["timeout"]


@pytest.mark.parametrize(
    ("limit", "afterwards"), [("session_idle", "kept"), ("session_lifetime", "session_lifetime")]
)
async def test_the_model_is_told_why_its_session_ended_and_an_idle_one_is_renewed(limit, afterwards):
    with AgentboxTools(agentbox.Policy(limits={limit: "1s"})) as tools:
        tool = tools.code_tool()

        async def run(code):
            arguments = json.dumps({"code": code})
            context = ToolContext(None, tool_name=tool.name, tool_call_id="1", tool_arguments=arguments)
            return (await tool.on_invoke_tool(context, arguments))[0].text

        await run("!echo kept >file")
        eventually(lambda: tools.session.closed)
        assert f"limits.{limit}" in await run("1")
        assert afterwards in await run("!cat file")


def test_a_shell_is_described_for_the_agents_instructions():
    with AgentboxTools() as box:
        assert "Languages: python, bash" in box.instructions() and "notebook" not in box.instructions()
        assert AgentboxSandboxClient().instructions() == box.instructions()


def test_the_client_snippet():
    command = {"cmd": "echo $((6 * 7)) in $PWD as $(id -u)"}
    model = ScriptedModel([[function_call("exec_command", command, call_id="e")], DONE])
    run_snippet("OpenAI Agents SDK", 1, model=model)
    assert "42 in /workspace as 1000" in last_output(model.calls[1])


async def test_a_manifest_a_snapshot_and_resuming(tmp_path):
    client = AgentboxSandboxClient()
    manifest = Manifest(entries={"src/a.txt": File(content=b"given")})
    async with await client.create(
        manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path)
    ) as session:
        assert (await session.exec("cat src/a.txt")).stdout == b"given"
        await session.write(Path("made/b.bin"), io.BytesIO(b"\0\xff"))
        assert [Path(each.path).name for each in await session.ls("made")] == ["b.bin"]
    assert not await session.running()
    stored = json.dumps(client.serialize_session_state(session.state))
    async with await client.resume(client.deserialize_session_state(json.loads(stored))) as resumed:
        assert (await resumed.read(Path("made/b.bin"))).read() == b"\0\xff"


@pytest.mark.parametrize(
    ("place", "root"),
    [("/workspace/a/out", "/workspace"), ("/tmp/out", "/tmp/out"), ("/workspace/run:1", "/workspace")],
)
async def test_resuming_leaves_the_hosts_folders_as_they_are(tmp_path, place, root):
    for name in ("read", "write"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "old").write_text("before")
    client = AgentboxSandboxClient(read=f"{tmp_path}/read:/workspace/in", write=f"{tmp_path}/write:{place}")
    async with await client.create(
        manifest=Manifest(root=root), snapshot=LocalSnapshotSpec(base_path=tmp_path)
    ) as session:
        await session.write(Path("made"), io.BytesIO(b"kept"))
    for name in ("old", "new"):
        (tmp_path / "write" / name).write_text("after")
    async with await client.resume(session.state) as resumed:
        assert (await resumed.exec(f"cat made {place}/old {place}/new")).stdout == b"keptafterafter"


async def test_the_default_root_is_where_the_overlay_is_also_after_an_approval(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/given").write_text("found")
    model = ScriptedModel([[function_call("exec_command", {"cmd": "pwd; cat given"}, call_id="e")], DONE])
    shell = Shell(configure_tools=lambda tools: setattr(tools.exec_command, "needs_approval", True))
    agent = SandboxAgent("a", model=model, capabilities=[shell])
    client = AgentboxSandboxClient(overlay=f"{tmp_path}/project:/testbed")
    snapshot = LocalSnapshotSpec(base_path=tmp_path)
    config = agents.RunConfig(sandbox=SandboxRunConfig(client=client, snapshot=snapshot))
    stopped = await agents.Runner.run(agent, "Go.", run_config=config)
    state = await agents.RunState.from_string(agent, stopped.to_state().to_string())
    state.approve(state.get_interruptions()[0])
    await agents.Runner.run(agent, state, run_config=config)
    assert "/testbed\nfound" in last_output(model.calls[1])


@pytest.mark.root
async def test_any_folder_of_a_writable_image_can_be_the_root(store):
    with box_of("base") as box:
        async with await AgentboxSandboxClient(box).create(manifest=Manifest(root="/app")) as session:
            assert (await session.exec("pwd")).stdout == b"/app\n"


async def test_failures_are_the_sdks_errors():
    async with await AgentboxSandboxClient().create() as session:
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 20", timeout=0.2)
        with pytest.raises(agentbox.PolicyError, match="one user"):
            await session.read(Path("missing"), user="root")


async def test_a_command_outlives_its_turn_and_can_be_typed_to():
    async with await AgentboxSandboxClient(agentbox.Policy(limits={"timeout": "3s"})).create() as session:
        slow = await session.pty_exec_start("sleep 1; echo late; exit 3", yield_time_s=0)
        ended = await session.pty_write_stdin(session_id=slow.process_id, chars="", yield_time_s=30)
        assert (slow.exit_code, ended.process_id, ended.exit_code, ended.output) == (None, None, 3, b"late\n")
        asking = await session.pty_exec_start("read n; echo $((2 * n))", tty=True, yield_time_s=0)
        answered = await session.pty_write_stdin(session_id=asking.process_id, chars="21\n", yield_time_s=30)
        assert answered.output.split() == [b"21", b"42"]
        assert (await session.pty_exec_start("sleep 20", yield_time_s=30)).exit_code == 124
        await session.pty_exec_start("sleep 20", yield_time_s=0)
    with pytest.raises(agentbox.PolicyError, match="root must be within"):
        await AgentboxSandboxClient().create(manifest=Manifest(root="/app"))
