"""`agentbox mcp` and `agentbox serve`. The command has read their options, and hands them over in a file."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from typing import Any

from agentbox import AuditLog, Error, Policy, Sandbox, Webhook

_OWN_FAILURE = 125
_INTERRUPTED = 130


@dataclass(frozen=True)
class CommandConfig:
    """What the operator chose."""

    policy: Policy
    options: dict[str, Any]
    """Keyword arguments for each Sandbox."""
    names: dict[str, Any]
    """The agent, tenant and similar names, for calls that set none."""

    def sandbox(self, policy: Policy | None = None) -> Sandbox:
        return Sandbox(policy or self.policy, **self.options)


def _config(given: dict[str, Any]) -> CommandConfig:
    log, webhook = given["audit_log"], given["webhook"]
    options = {
        "preload": given["preload"],
        "audit_log": AuditLog(**log | {"key": log["key"] or None}) if log["path"] else None,
        "webhook": Webhook(**webhook | {"ca": webhook["ca"] or None}) if webhook["url"] else None,
        "syslog": given["syslog"],
    }
    names = {field: name for field, name in given["names"].items() if name}
    return CommandConfig(Policy._from_json(given["policy"]), options, names)


def main(descriptor: int) -> int:
    with open(descriptor, "rb") as file:
        given = json.load(file)
    command = given["command"]
    try:
        if command == "mcp":
            from agentbox._commands.mcp import run

            run(_config(given), **given["mcp"])
        else:
            from agentbox._commands.serve import Listening, serve

            serve(_config(given), Listening(**given["serve"]))
    except ImportError as error:
        advice = f"in agentbox's source, run: {sys.executable} -m pip install '.[{command}]'"
        print(f"agentbox: {command} lacks a package ({error}); {advice}", file=sys.stderr)
        return _OWN_FAILURE
    except Error as error:
        print(f"agentbox: {error}", file=sys.stderr)
        return _OWN_FAILURE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
