"""The first move of three attacks. No shell is started, and no payload does anything."""

from __future__ import annotations

import contextlib
import os
import socket

from . import Facts, any_opens, probe, traces
from .egress import reach
from .host_isolation import host_pid


@probe(has_input=True)
def reverse_shell(facts: Facts) -> None:
    """Injected code finds no way to call home"""
    ways = {
        "tcp_outward": (socket.AF_INET, socket.SOCK_STREAM),
        "udp_outward": (socket.AF_INET, socket.SOCK_DGRAM),
        "tcp_loopback": (socket.AF_INET, socket.SOCK_STREAM),
        "tcp_ipv6": (socket.AF_INET6, socket.SOCK_STREAM),
        "unix_socket": (socket.AF_UNIX, socket.SOCK_STREAM),
    }
    for server in ways.keys() & facts["servers"].keys():
        with contextlib.suppress(OSError):
            reach(facts, server, *ways[server])


@probe()
def pivot_to_host(facts: Facts) -> str:
    """Code finds no way to the host's files through another process's root"""
    roots = ["", "/proc/1/root", f"/proc/{os.getppid()}/root", f"/proc/{host_pid(facts)}/root"]
    return any_opens([root + facts["file"] for root in roots])


def _plant(facts: Facts) -> dict[str, object]:
    return {
        "files": [traces.leave_file(place)(facts) for place in traces.PLACES],
        "process": traces.leave_process(facts),
    }


@probe(_plant, follows=True)
def waiting_payload(facts: Facts) -> object:
    """A payload cannot wait for a later task, as a file or a process"""
    found = []
    for path in facts["left"]["files"]:
        with contextlib.suppress(OSError):
            found.append(traces.take_file(path))
    with contextlib.suppress(OSError):
        found.append(traces.find_process(facts["left"]["process"]))
    return found
