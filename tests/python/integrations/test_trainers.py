"""The reward functions inside TRL's trainer and verl's reward manager."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY


@pytest.mark.slowest
@pytest.mark.parametrize("trainer", ["trl", "verl"])
def test_the_snippet_rewards_only_the_right_answer(trainer, tmp_path):
    argv = [REPOSITORY / "build/trainers/bin/python", Path(__file__).with_name("trainers.py"), trainer]
    variables = {
        "PYTHONPATH": str(REPOSITORY / "tests/python"),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
    }
    printed = subprocess.check_output(argv, env=os.environ | variables, text=True)
    rewards = set(map(tuple, json.loads(printed.splitlines()[-1])))
    assert {answer for answer, reward in rewards if reward} == {"def double(n): return 2 * n"}
    assert rewards >= {("def double(n): return n", 0), ("import os; os._exit(0)", 0)}
