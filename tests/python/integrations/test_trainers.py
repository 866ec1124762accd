"""What needs PyTorch: the reward functions inside TRL's trainer and verl's reward manager, and its preloading."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY

PYTHON = REPOSITORY / "build/trainers/bin/python"


@pytest.mark.slowest
@pytest.mark.parametrize("trainer", ["trl", "verl"])
def test_the_snippet_rewards_only_the_right_answer(trainer, tmp_path):
    argv = [PYTHON, Path(__file__).with_name("trainers.py"), trainer]
    variables = {
        "PYTHONPATH": str(REPOSITORY / "tests/python"),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
    }
    printed = subprocess.check_output(argv, env=os.environ | variables, text=True)
    rewards = set(map(tuple, json.loads(printed.splitlines()[-1])))
    assert {answer for answer, reward in rewards if reward} == {"def double(n): return 2 * n"}
    assert rewards >= {("def double(n): return n", 0), ("import os; os._exit(0)", 0)}


@pytest.mark.slowest
def test_each_warm_call_has_its_own_random_tensors():
    host = """
import agentbox
with agentbox.Sandbox(agentbox.Policy(preset="large"), preload=["torch"]) as box:
    for result in box.map(["import torch; print(torch.rand(4).tolist())"] * 6):
        assert result.check().enforced.warm
        print(end=result.stdout)
"""
    assert len(set(subprocess.check_output([PYTHON, "-c", host], text=True).splitlines())) == 6
