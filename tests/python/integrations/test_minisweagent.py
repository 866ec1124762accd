"""The real mini-swe-agent, in the Python that has it, with its scripted model."""

import json
import shlex
import textwrap
from pathlib import Path

import pytest
from manual import snippets
from task_files import BASE, HIDDEN_TEST, PROJECT, run_harness, write

import agentbox

pytestmark = pytest.mark.usefixtures("base_image")

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"
FIX = "sed -i 's|/ 2|/ $#|' mean.sh"


def replies(*commands):
    return [
        {"role": "assistant", "content": "", "extra": {"actions": [{"command": each}]}} for each in commands
    ]


def passes_with(image, patch):
    policy = agentbox.Policy(preset="task", filesystem={"image": image})
    with agentbox.Sandbox(policy, spare_cells=0) as box:
        return box.exec(["sh", "-c", f"git apply; {HIDDEN_TEST}"], input=patch).ok


def test_the_swebench_runner_gives_each_instance_its_image(tmp_path):
    image = "swebench/sweb.eval.x86_64.own_1776_mean-1"
    agentbox.build(write(tmp_path / "context", PROJECT), image)
    instances = [
        {"instance_id": name, "problem_statement": "Fix it."} for name in ("own__mean-1", "own__absent-2")
    ]
    model = {"model_class": "deterministic", "outputs": replies(FIX, SUBMIT)}
    write(
        tmp_path,
        {
            "data/test.jsonl": "\n".join(map(json.dumps, instances)),
            "model.yaml": json.dumps({"model": model}),
        },
    )
    argv = shlex.split(snippets("mini-swe-agent", "sh")[0].replace("\\\n", "").replace("verified", "./data"))
    run_harness(*argv, "-c", "swebench.yaml", "-c", "model.yaml", env={"MODEL": "scripted"})
    predictions = json.loads(Path("results/preds.json").read_text())
    assert passes_with(image, predictions["own__mean-1"]["model_patch"])
    assert not passes_with(image, "")
    assert predictions["own__absent-2"]["model_patch"] == ""
    assert "agentbox image pull" in Path("results/minisweagent.log").read_text()


def test_the_snippet(tmp_path):
    agentbox.build(write(tmp_path / "context", PROJECT), "my-task")
    model = f"from minisweagent.models.test_models import *\nmodel = DeterministicModel(outputs={replies(FIX, SUBMIT)})\n"
    source = model + snippets("mini-swe-agent")[0] + "print(result['submission'], end='')"
    assert passes_with("my-task", run_harness("python", "-c", source))


def test_what_the_model_is_told():
    source = f"""
        import json
        from minisweagent.environments import get_environment

        name = "agentbox.integrations.minisweagent.AgentboxEnvironment"
        env = get_environment(dict(environment_class=name, image="{BASE}", cwd="/tmp", forward_env=["OPEN"]))
        commands = ["echo 1; echo 2 >&2; echo $OPEN$PRIVATE $PWD; exit 3", "a\\0b", "{SUBMIT} --no-such-option"]
        told = [env.execute(dict(command=each)) for each in commands]
        print(json.dumps([*told, env.execute(dict(command="sleep 600"), timeout=0.2)]))
        """
    printed = run_harness("python", "-c", textwrap.dedent(source), env={"OPEN": "open", "PRIVATE": "private"})
    failed, impossible, not_submitted, slow = json.loads(printed)
    assert failed == {"output": "1\n2\nopen /tmp\n", "returncode": 3, "exception_info": ""}
    assert "NUL" in impossible["output"]
    assert not_submitted["returncode"] > 0
    assert slow["returncode"] == -1 and "time" in slow["exception_info"]
