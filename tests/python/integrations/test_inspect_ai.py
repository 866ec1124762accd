"""Inspect's own checks, and evals with its mock model."""

import subprocess
import sys

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import (
    ComposeConfig,
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
    sandbox,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from manual import claimed_count, run_snippet, snippets
from task_files import BASE, HIDDEN_TEST, PATCH, PROJECT, write

from agentbox.integrations.inspect_ai import AgentboxEnvironment

NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(autouse=True)
def _quiet(monkeypatch):
    monkeypatch.setenv("INSPECT_DISPLAY", "none")


@pytest.fixture(params=["host", "image"])
async def sandbox_env(request, tmp_path):
    config = None
    if request.param == "image":
        request.getfixturevalue("base_image")
        # Three checks expect to be refused a file, so the default user is not root.
        steps = f"FROM {BASE}\nRUN chown worker /home/worker\nUSER worker\nWORKDIR /home/worker\n"
        config = str(write(tmp_path, {"Dockerfile": steps}) / "Dockerfile")
    elif request.node.originalname in NEED_ANOTHER_USER:
        request.applymarker(
            pytest.mark.xfail(reason="a cell has one user", raises=SandboxUserUnsupportedError, strict=True)
        )
    environments = await AgentboxEnvironment.sample_init("checks", config, {})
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
    assert claimed_count("self_check") == (total, total)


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
        await sandbox_env.exec(["head", "-c", str(11 << 20), "/dev/zero"])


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


@pytest.mark.parametrize(("command", "reward"), [(f"git apply <<'END'\n{PATCH}END", 1), ("true", 0)])
def test_a_task_written_for_docker_runs_from_its_dockerfile(base_image, tmp_path, command, reward):
    @scorer([accuracy()])
    def hidden_test():
        async def score(_state, _target):
            return Score(value=int((await sandbox().exec(["sh", "-c", HIDDEN_TEST])).success))

        return score

    docker = ("docker", str(write(tmp_path / "task", PROJECT) / "Dockerfile"))
    task = Task([Sample("Go.")], solver=[use_tools(bash()), generate()], scorer=hidden_test(), sandbox=docker)
    [log] = eval(task, running(command), sandbox="agentbox")
    assert log.status == "success", log.error
    assert log.results.scores[0].metrics["accuracy"].value == reward


def test_the_compose_file_of_the_docs_is_found_beside_the_task(base_image, tmp_path):
    [compose] = snippets("Compose files", "yaml")
    write(tmp_path, {"compose.yaml": compose.replace("busybox:1.37", BASE), "Dockerfile": f"FROM {BASE}"})
    write(tmp_path, {"site/index.html": "from the web"})
    assert answers("wget -qO- http://web:8000", samples=2) == ["from the web"] * 2


def test_a_policy_beside_a_dockerfile_governs_it(base_image, tmp_path):
    policy = 'preset = "task"\n[environment]\nMARK = "policy"\n'
    write(tmp_path, {"agentbox.toml": policy, "Dockerfile": f"FROM {BASE}\nRUN echo image >/mark"})
    assert answers("echo $MARK $(cat /mark) $(id -u) $PWD")[0].strip() == "policy image 0 /"


def test_a_compose_config_object_is_taken(base_image):
    service = {"image": BASE, "working_dir": "/new", "x-default": True, "command": "tail -f /dev/null"}
    config = ComposeConfig.model_validate({"services": {"one": service}})
    assert answers("pwd", SandboxEnvironmentSpec("agentbox", config))[0].strip() == "/new"


async def test_each_service_is_a_sandbox_and_sees_the_samples_metadata(base_image, tmp_path):
    compose = f"""
        services:
          other: {{image: "{BASE}", environment: [WHO=$SAMPLE_METADATA_USER_NAME]}}
          default: {{image: "{BASE}"}}
        """
    config = str(write(tmp_path, {"compose.yaml": compose}) / "compose.yaml")
    environments = await AgentboxEnvironment.sample_init("task", config, {"user name": "Ada"})
    said = {
        name: (await each.exec(["sh", "-c", "echo -n $WHO"])).stdout for name, each in environments.items()
    }
    await AgentboxEnvironment.sample_cleanup("task", config, environments, False)
    assert list(said.items()) == [("default", ""), ("other", "Ada")]
    assert all(each.session.closed for each in environments.values())
