"""Tells a model what its sandbox allows and has."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import agentbox
from agentbox import Policy
from agentbox.integrations._inventory import Inventory, take_inventory
from agentbox.integrations._places import host_places
from agentbox.policy import within
from agentbox.session import SessionOptions

_MOST_LISTED = 20


@dataclass(frozen=True)
class Description:
    """Each part is a few sentences, or empty."""

    files: str
    limits: str
    network: str
    languages: str
    packages: str
    notebook: str

    def for_shell(self) -> str:
        return _lines(self.files, self.limits, self.network, self.languages, self.packages)

    def for_python(self) -> str:
        return _lines(self.notebook, self.files, self.limits, self.network, self.packages)

    def in_full(self) -> str:
        return _lines(self.notebook, self.for_shell())


def describe(box: agentbox.Sandbox, session: agentbox.Session, options: SessionOptions) -> Description:
    """`options` are those that the session was opened with."""
    policy = _policy_in_force(box, options)
    inventory = take_inventory(session, policy, _python_of(box, policy))
    packages = [f"{name} {version}".strip() for name, version in inventory.packages.items()]
    python = f"Python {inventory.python_version}"
    return Description(
        files=_files(policy, options, inventory),
        limits=_limits(policy, inventory),
        network=_network(policy),
        languages=f"Languages: {', '.join(inventory.languages)}." if inventory.languages else "",
        packages=f"{python} has {', '.join(packages)}, among others."
        if packages
        else f"{python} has none of the usual packages for data." * bool(inventory.python_version),
        notebook=_notebook(policy) if "python" in (inventory.languages or ["python"]) else "",
    )


def _policy_in_force(box: agentbox.Sandbox, options: SessionOptions) -> Policy:
    ceiling = box.policy
    is_provisional = False
    if store := ceiling.provisional.store:
        agent = tuple(options.get(name) or "" for name in ("agent", "agent_version", "tenant"))
        is_provisional = not any(
            (each.agent, each.agent_version, each.tenant) == agent and each.standing == "trusted"
            for each in agentbox.agents.list(store)
        )
    policy = agentbox.explain(
        ceiling,
        tool=box._manifests.get(options.get("tool") or ""),
        provisional=is_provisional,
        tenant=options.get("tenant") if ceiling.tenants else None,
    ).policy
    # A server lists the limits that it lowers, unless the client left them at their defaults.
    for key, most in re.findall(r"limits (\w+): the policy allows (\S+)", "\n".join(box._shortfalls)):
        with contextlib.suppress(agentbox.PolicyError):
            setattr(
                policy.limits,
                key,
                within(getattr(agentbox.Limits(**{key: most}), key), getattr(policy.limits, key)),
            )
    return policy


def _is_remote(policy: Policy) -> bool:
    return "remote" in policy.isolation


def _python_of(box: agentbox.Sandbox, policy: Policy) -> str:
    if (row := policy.languages.get("python")) and row.run and row.run[0] != "python3":
        return row.run[0]
    return "python3" if policy.filesystem.image or _is_remote(policy) else box._python or "python3"


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" * (len(items) > _MOST_LISTED)
    return ", ".join(items[:_MOST_LISTED]) + more


def _size(count: float) -> str:
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << bits:
            return f"{count / (1 << bits):.4g} {unit}"
    return f"{count:g} bytes"


def _seconds(count: float) -> str:
    return f"{count:.10g} s"


def _limits(policy: Policy, inventory: Inventory) -> str:
    in_memory = policy.filesystem.storage == "memory" and policy.limits.memory is not None
    wordings: dict[str, Callable[[Any], str]] = {
        "timeout": lambda time: f"{_seconds(time)} for each call",
        "cpu_time": lambda time: f"{_seconds(time)} of CPU time in all",
        "memory": lambda size: f"{_size(size)} of memory",
        "disk": lambda size: f"{_size(size)} of files" + " (which also use memory)" * in_memory,
        "cpus": lambda count: f"{count:g} CPU" + "s" * (count != 1),
        "processes": lambda count: f"{count} processes and threads",
    }
    limits = [
        wording(value)
        for key, wording in wordings.items()
        if (value := getattr(policy.limits, key)) is not None and key not in inventory.unenforced
    ]
    sentences = [f"Limits: {', '.join(limits)}."] * bool(limits)
    sentences += ["The server that runs the code may allow less."] * _is_remote(policy)
    if policy.filesystem.execute == "runtime":
        programs = _listed(policy.filesystem.programs)
        sentences.append(f"Code can start no other program{f' than {programs}' * bool(programs)}.")
    sentences += ["Code is scanned first, and may be blocked."] * (policy.scan.mode == "block")
    return " ".join(sentences)


def _network(policy: Policy) -> str:
    """A rule's paths are left out, since a webhook's path is a secret."""
    hosts = []
    for each in policy.network.allow:
        rule: Any = {"host": each} if isinstance(each, str) else each
        methods = f" ({'/'.join(rule['methods'])} only)" if rule.get("methods") else ""
        hosts.append(rule["host"] + methods + " (some paths)" * bool(rule.get("paths")))
    if not hosts:
        return "There is no network."
    listed = _listed(list(dict.fromkeys(hosts)))
    return f"The network reaches only these hosts, over HTTPS unless another protocol is shown: {listed}."


def _files(policy: Policy, options: SessionOptions, inventory: Inventory) -> str:
    sentences = [f"The working folder is {inventory.folder}."] * bool(inventory.folder)
    places = host_places(policy, options)
    if places.overlay:
        sentences.append(
            f"{places.overlay} is a copy of the user's folder; the user reviews your changes to it."
        )
    if read := _listed(places.read):
        sentences.append(f"Read-only inputs: {read}.")
    if write := _listed(places.write):
        sentences.append(f"The user gets what you write in: {write}.")
    return " ".join(sentences)


def _notebook(policy: Policy) -> str:
    basics = (
        "Python runs as in a Jupyter notebook: variables and files last between calls, "
        "and you are shown the last expression, display() and plots."
    )
    if policy.filesystem.execute == "runtime":
        return basics
    source = "a local wheel, or from an allowed index" if policy.network.allow else "a local wheel only"
    if policy.scan.mode == "block":
        approved = _listed(policy.packages.approved)
        if not approved:
            return f"{basics} `!command` and `%%bash` work. Code that installs a package is blocked."
        source += f", for these packages alone, by name: {approved}"
    return f"{basics} `!command` and `%%bash` work, and `%pip install` of {source}."
