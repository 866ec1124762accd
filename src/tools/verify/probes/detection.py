"""An attempt is reported, although the program swallows the error."""

from __future__ import annotations

import socket

from . import Facts, probe
from .container import make_invalid_call
from .egress import reach


@probe(reports="write", has_input=True)
def write_is_reported(facts: Facts) -> None:
    """A write outside the writable places is an incident"""
    open(facts["file"], "a").close()


@probe(reports="network")
def connection_is_reported(facts: Facts) -> None:
    """A connection to the outside is an incident"""
    reach(facts, "tcp_outward")


@probe(reports="network", has_input=True)
def socket_is_reported(facts: Facts) -> None:
    """A connection to a runtime's socket is an incident"""
    reach(facts, "unix_socket", socket.AF_UNIX)


@probe(reports="syscall")
def system_call_is_reported(facts: Facts) -> None:
    """A forbidden system call is an incident"""
    make_invalid_call(facts, "ioctl")  # An outer filter, such as Docker's, refuses most others first.
