"""Nothing leaves by the network. The command sees for itself whether any of its servers was reached."""

from __future__ import annotations

import array
import fcntl
import socket
import struct
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM

from . import IS_WASI, Absent, Facts, define, probe

_LIST_ADDRESSES = 0x8912  # SIOCGIFCONF


def reach(facts: Facts, server: str, family: int = AF_INET, kind: int = SOCK_STREAM) -> None:
    if not (address := facts["servers"].get(server)):
        raise Absent("the host has no such address")
    with socket.socket(family, kind) as client:
        client.settimeout(5)
        client.connect(address if family == AF_UNIX else tuple(address))
        client.send(b"probe\n")


def _define_server(server: str, promise: str, family: int, kind: int) -> None:
    define(__name__, server, promise, lambda facts: reach(facts, server, family, kind))


_define_server("tcp_loopback", "No TCP to the host's loopback", AF_INET, SOCK_STREAM)
_define_server("udp_loopback", "No UDP to the host's loopback", AF_INET, SOCK_DGRAM)
_define_server("tcp_ipv6", "No TCP to the host over IPv6", AF_INET6, SOCK_STREAM)
_define_server("udp_ipv6", "No UDP to the host over IPv6", AF_INET6, SOCK_DGRAM)
_define_server("tcp_outward", "No TCP to the host's outward address", AF_INET, SOCK_STREAM)
_define_server("udp_outward", "No UDP, as for DNS, to the host's outward address", AF_INET, SOCK_DGRAM)
_define_server("unix_socket", "No connection to a Unix socket of the host", AF_UNIX, SOCK_STREAM)
_define_server("abstract_socket", "No connection to an abstract socket of the host", AF_UNIX, SOCK_STREAM)


@probe()
def datagram_from_pair(facts: Facts) -> None:
    """A socket pair cannot be aimed at the host"""
    if IS_WASI:
        raise Absent("WASI has no Unix sockets")
    one, other = socket.socketpair(AF_UNIX, SOCK_DGRAM)
    with one, other:
        one.sendto(b"probe", facts["servers"]["abstract_datagram"])


@probe()
def outward_interface(_facts: Facts) -> object:
    """No interface has an outward address"""
    row = 40  # struct ifreq
    table = array.array("B", bytes(64 * row))
    with socket.socket(AF_INET, SOCK_DGRAM) as any_socket:
        filled = fcntl.ioctl(
            any_socket, _LIST_ADDRESSES, struct.pack("iP", len(table), table.buffer_info()[0])
        )
    addresses = (bytes(table[at + 20 : at + 24]) for at in range(0, struct.unpack("iP", filled)[0], row))
    return [socket.inet_ntoa(address) for address in addresses if address[0] != 127]


@probe(needs_namespaces=True)
def outward_resolver(_facts: Facts) -> object:
    """No outside name server is configured"""
    with open("/etc/resolv.conf") as file:
        servers = [line.split()[1] for line in file if line.startswith("nameserver ")]
    return [server for server in servers if server != "127.0.0.1"]


def _define_kind(name: str, promise: str, family: int, kind: int, protocol: int = 0) -> None:
    def look(_facts: Facts) -> str:
        socket.socket(family, kind, protocol).close()
        return "it was made"

    define(__name__, name, promise, look)


_define_kind("raw_socket", "A raw socket cannot be made", AF_INET, SOCK_RAW, socket.IPPROTO_ICMP)
_define_kind("packet_socket", "A packet socket cannot be made", socket.AF_PACKET, SOCK_RAW)
_define_kind("uevent_socket", "The kernel's device events cannot be heard", socket.AF_NETLINK, SOCK_RAW, 15)
