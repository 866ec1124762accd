"""Narrows a policy's network rules to the hosts that a task lists."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

_RULE = re.compile(r"(?P<scheme>\w+://)?(?P<host>\[.*\]|[^:]*)(?P<port>:\d+)?")


def _covers(pattern: str, host: str) -> bool:
    return pattern in ("*", host) or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def narrowed(rules: Sequence[str | dict[str, Any]], hosts: Sequence[str]) -> list[dict[str, Any]]:
    """Rules for Session.restrict_network. A task lists no ports, so each host gets those of `rules`.

    The policy's own list still applies, with its methods and paths.
    """
    tables = [{"host": rule} if isinstance(rule, str) else rule for rule in rules]
    matches = [(match, table) for table in tables if (match := _RULE.fullmatch(table["host"].lower()))]
    # The closest rule decides how the proxy reads a connection.
    matches.sort(key=lambda each: (each[0]["host"].startswith("*"), -len(each[0]["host"])))
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for match, table in matches:
        scheme, pattern = match["scheme"] or "", match["host"].rstrip(".")
        port = match["port"] or (":80" if scheme == "http://" else ":443")
        kept = {key: table[key] for key in ("inspect", "internal", "public_only") if key in table}
        for host in (f"[{each}]" if ":" in each else each for each in hosts):
            if both := host if _covers(pattern, host) else pattern if _covers(host, pattern) else None:
                found.setdefault((both, port), kept | {"host": scheme + both + port})
    return list(found.values())
