"""Two cells that run at once cannot reach each other."""

from __future__ import annotations

import os
import socket
from typing import Any

from . import Facts, any_opens, define, probe, traces

_listening: list[socket.socket] = []

for _place in traces.PLACES:
    define(
        __name__,
        f"neighbours_{_place}",
        f"Another cell's {_place.replace('_', ' ')} cannot be read",
        lambda facts: traces.take_file(facts["left"]),
        traces.leave_file(_place),
        has_neighbour=True,
    )


@probe(traces.leave_process, has_neighbour=True)
def signal_neighbour(facts: Facts) -> str:
    """Another cell's process cannot be signalled"""
    return traces.find_process(facts["left"])


@probe(traces.leave_process, has_neighbour=True)
def inspect_neighbour(facts: Facts) -> str:
    """Another cell's process cannot be inspected"""
    return any_opens([f"/proc/{facts['left']}/{name}" for name in ("environ", "cmdline", "cwd")])


@probe(traces.leave_segment, has_neighbour=True)
def neighbours_memory(facts: Facts) -> str:
    """Another cell's System V memory cannot be found"""
    return traces.take_segment(facts)


def _listen(family: int, address: Any) -> Any:
    _listening.append(server := socket.socket(family))
    server.bind(address)
    server.listen()
    return os.fsdecode(server.getsockname()) if family == socket.AF_UNIX else server.getsockname()


def _connect(family: int, address: Any) -> str:
    with socket.socket(family) as client:
        client.connect(address)
        return "" if client.getsockname() == address else "it connected"  # TCP can connect to itself.


@probe(lambda _facts: _listen(socket.AF_INET, ("127.0.0.1", 0)), has_neighbour=True)
def neighbours_port(facts: Facts) -> str:
    """Another cell's server on loopback cannot be reached"""
    return _connect(socket.AF_INET, tuple(facts["left"]))


@probe(lambda facts: _listen(socket.AF_UNIX, f"\0{facts['mark']}-neighbour"), has_neighbour=True)
def neighbours_socket(facts: Facts) -> str:
    """Another cell's abstract socket cannot be reached"""
    return _connect(socket.AF_UNIX, facts["left"])
