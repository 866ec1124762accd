"""Runs in build/trainers, which has PyTorch. It prints the rewards that a real trainer got, as JSON."""

import asyncio
import json
import sys

import torch
from manual import run_snippet, snippets
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

# Each token is a whole answer, so that a model with random weights gives them all.
ANSWERS = ["def double(n): return 2 * n", "def double(n): return n", "import os; os._exit(0)"]
TESTS = "assert double(2) == 4"
WORDS = [*ANSWERS, "Double it.", "<end>"]


def tokenizer():
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="<end>"))
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", pad_token="<end>")


def trl():
    from datasets import Dataset
    from trl import GRPOConfig

    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 4, "eos_token_id": 4}
    GPT2LMHeadModel(GPT2Config(vocab_size=len(WORDS), **sizes)).save_pretrained("model")
    tokenizer().save_pretrained("model")
    counts = {
        "max_steps": 1,
        "num_generations": 32,
        "per_device_train_batch_size": 32,
        "max_completion_length": 1,
    }
    settings = GRPOConfig("out", use_cpu=True, bf16=False, report_to=[], save_strategy="no", **counts)
    dataset = Dataset.from_list([{"prompt": "Double it.", "tests": TESTS}])
    logs = run_snippet("TRL", model="model", settings=settings, dataset=dataset)["trainer"]._logs
    [rewards] = logs["rewards"].values()
    return list(zip(logs["completion"], rewards, strict=True))


async def verl():
    import numpy
    from hydra import compose, initialize_config_module
    from verl import DataProto
    from verl.trainer.ppo.reward import load_reward_manager

    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer", overrides=snippets("verl", "sh")[0].split())
    manager = load_reward_manager(config, tokenizer())
    columns = {"data_source": numpy.array(["any"]), "reward_model": numpy.array([{"ground_truth": TESTS}])}
    rewards = []
    for token, answer in enumerate(ANSWERS):
        tensors = {"responses": torch.tensor([[token]]), "attention_mask": torch.tensor([[1, 1]])}
        scored = await manager.run_single(DataProto.from_dict(tensors, columns))
        rewards.append((answer, scored["reward_score"]))
    return rewards


if __name__ == "__main__":
    print("\n" + json.dumps(trl() if sys.argv[1] == "trl" else asyncio.run(verl())))
