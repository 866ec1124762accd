"""Inspect's own checks, and evals with its mock model."""

import subprocess
import sys

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
    sandbox,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from manual import claimed_count, run_snippet

from agentbox.integrations.inspect_ai import AgentboxEnvironment

NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(autouse=True)
def _quiet(monkeypatch):
    monkeypatch.setenv("INSPECT_DISPLAY", "none")


@pytest.fixture
async def sandbox_env(request):
    if request.node.originalname in NEED_ANOTHER_USER:
        request.applymarker(
            pytest.mark.xfail(reason="a cell has one user", raises=SandboxUserUnsupportedError, strict=True)
        )
    environments = await AgentboxEnvironment.sample_init("checks", None, {})
    yield environments["default"]
    await AgentboxEnvironment.sample_cleanup("checks", None, environments, False)
    assert environments["default"].session.closed


def running(command):
    """A model that runs one command in each sample, and answers with what came of it."""

    def answer(messages, *_):
        if (last := messages[-1]).role == "tool":
            output = ModelOutput.from_content("mockllm/model", last.error.type if last.error else last.text)
        else:
            output = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": command})
        output.usage = ModelUsage()  # Or it would download a tokenizer.
        return output

    return get_model("mockllm/model", custom_outputs=answer)


def answers(command, sandbox="agentbox", samples=1):
    task = Task(
        [Sample("Go.") for _ in range(samples)], solver=[use_tools(bash()), generate()], sandbox=sandbox
    )
    [log] = eval(task, running(command))
    assert log.status == "success", log.error
    return [sample.output.completion for sample in log.samples]


def test_the_count_in_the_docs():
    total = len(self_check.__all__)
    assert claimed_count("self_check") == (total - len(NEED_ANOTHER_USER), total)


def test_the_snippet():
    log = run_snippet("Inspect AI", model=running("echo $(( $(cat n.txt) ))"))["log"]
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == 1


def test_inspect_finds_it_by_its_entry_point():
    source = "from inspect_ai.util._sandbox.registry import registry_find_sandboxenv as find; print(find('agentbox'))"
    assert "AgentboxEnvironment" in subprocess.check_output([sys.executable, "-c", source], text=True)


def test_each_sample_has_its_own_cell():
    assert [each.strip() for each in answers("echo x >>f; sleep 0.2; wc -l <f", samples=6)] == ["1"] * 6


def test_a_policy_file_holds_and_the_model_is_told(tmp_path):
    (tmp_path / "policy.toml").write_text('[limits]\ntimeout = "1s"\n')
    own = ("agentbox", str(tmp_path / "policy.toml"))
    assert answers("sleep 20", own) == ["timeout"]
    assert "agentbox: " in answers("touch /usr/marker", own)[0]


def test_a_policy_beside_the_task_is_found(tmp_path):
    (tmp_path / "agentbox.toml").write_text('[environment]\nMARK = "found"\n')
    assert answers("echo $MARK")[0].strip() == "found"


async def test_too_much_output_is_inspects_error(sandbox_env):
    with pytest.raises(OutputLimitExceededError):
        await sandbox_env.exec(["head", "-c", "11M", "/dev/zero"])


@pytest.mark.parametrize("policy", [None, 'limits.output = "1MiB"'])
def test_the_output_limit_follows_inspects_during_a_sample(policy, tmp_path):
    async def size_printed(size):
        try:
            return len((await sandbox().exec(["sh", "-c", f"yes | head -c {size}"])).stdout)
        except OutputLimitExceededError:
            return None

    sizes = []

    @solver
    def printing():
        async def solve(state, _generate):
            with override_sandbox_output_limit(12 << 20, "exec"):
                sizes.extend([await size_printed(12 << 20), await size_printed((12 << 20) + 1)])
            with override_sandbox_output_limit(100, "exec"):
                sizes.extend([await size_printed(100), await size_printed(101)])
            sizes.extend([await size_printed(2 << 20), await size_printed(11 << 20)])
            return state

        return solve

    if policy:
        (tmp_path / "agentbox.toml").write_text(policy)
    [log] = eval(Task([Sample("Go.")], solver=printing(), sandbox="agentbox"), running(""))
    assert log.status == "success", log.error
    assert sizes == [12 << 20, None, 100, None, None if policy else 2 << 20, None]


async def test_why_a_command_did_not_start_is_in_its_stderr(sandbox_env):
    assert "no-such-program" in (await sandbox_env.exec(["no-such-program"])).stderr


async def test_its_own_user_can_be_named(sandbox_env):
    assert (await sandbox_env.exec(["true"], user="1000")).success


def test_a_command_that_cannot_be_given_does_not_end_the_eval():
    assert "NUL" in answers("a\0b")[0]


def test_the_text_editor():
    @solver
    def editing():
        async def solve(state, _generate):
            await text_editor()(command="create", path="/workspace/a", file_text="one")
            await text_editor()(command="str_replace", path="/workspace/a", old_str="one", new_str="two")
            state.output.completion = await sandbox().read_file("a")
            return state

        return solve

    [log] = eval(Task([Sample("Go.")], solver=editing(), sandbox="agentbox"), running(""))
    assert log.status == "success" and log.samples[0].output.completion == "two", log.error
