"""A reward function for verl: `reward.custom_reward_function.path=pkg://agentbox.integrations.verl`."""

from __future__ import annotations

from agentbox import HostError, Policy, Sandbox
from agentbox._values import StrPath
from agentbox.integrations._grading import grade


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    *,
    policy: Sandbox | Policy | StrPath | None = None,
    language: str = "python",
    partial: bool = False,
    **_others: object,
) -> float:
    """1 if the answer's code passes the tests in `ground_truth`, and otherwise 0.

    With `partial`, it is the share of cases that pass. verl cannot leave an answer out, so a fault
    of the sandbox that outlasts three tries raises HostError.
    """
    given = policy if policy is None or isinstance(policy, Sandbox | Policy) else Policy.load(policy)
    [score] = grade(given, [solution_str], [ground_truth], language, partial)
    if isinstance(score, HostError):
        raise score
    return score
