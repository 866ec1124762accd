"""`agentbox serve`: the listening socket and the server's lifetime. See docs/reference/serve.md."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from agentbox._commands import CommandConfig
from agentbox._commands.serve.app import application
from agentbox._commands.serve.connections import Acceptor, Connection
from agentbox._commands.serve.log_filter import RepeatFilter
from agentbox._commands.serve.service import Bounds, Service
from agentbox._commands.serve.tokens import Tokens
from agentbox.errors import HostError, PolicyError

_LARGEST_MESSAGE = 1 << 20
_TIME_TO_FINISH = 5
_BACKLOG = 2048
_KEEPALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6}


@dataclass(frozen=True)
class Listening:
    listen: str
    tls_cert: str
    tls_key: str
    insecure: bool
    tenant_tokens: list[str]
    once: bool
    parallel: int
    queue: int
    sessions: int
    max_body: int


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, acceptor: Acceptor) -> None:
        super().__init__(config)
        self._service = service
        self._acceptor = acceptor

    def _protocol_for(self, connection: Connection) -> asyncio.Protocol:
        return H11Protocol(self.config, self.server_state, app_state={"connection": connection})

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._accepting = asyncio.create_task(self._acceptor.run(self._protocol_for, self.config.ssl))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Cancels the calls that outlast the grace period, so that each still gets its reply."""
        self._service.is_stopping = True
        self._accepting.cancel()
        asyncio.get_running_loop().call_later(_TIME_TO_FINISH, self._service.close)
        await super().shutdown(sockets)


def _listener(how: Listening) -> socket.socket:
    host, _, port = how.listen.rpartition(":")
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
        if not (port.isascii() and port.isdigit() and int(port) < 1 << 16):
            raise ValueError
    except ValueError:
        raise PolicyError(f"--listen: {how.listen!r} is not ADDRESS:PORT, as in 127.0.0.1:8080") from None
    if not (address.is_loopback or how.tls_cert or how.insecure):
        raise PolicyError(
            f"--listen: {address} is not loopback, so the token would cross a network; "
            "give --tls-cert and --tls-key, or --insecure"
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), int(port)), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise HostError(f"cannot listen on {how.listen}: {os.strerror(error.errno or 0)}") from None
    # Connections inherit these. A session must not outlive a client whose machine has vanished.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (_KEEPALIVE | {socket.TCP_NODELAY: 1}).items():
        listener.setsockopt(socket.IPPROTO_TCP, option, value)
    return listener


def serve(config: CommandConfig, how: Listening) -> None:
    tokens = Tokens(how.tenant_tokens)
    if "remote" in config.policy.isolation:
        raise PolicyError('serve: its own policy cannot have isolation = "remote"')
    listener = _listener(how)
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    acceptor = Acceptor(listener)
    parallel = how.parallel or 2 * len(os.sched_getaffinity(0))
    bounds = Bounds(parallel, how.queue, how.sessions, how.max_body, how.once)

    def stop() -> None:
        server.should_exit = True

    with Service(config, bounds) as service:
        server_config = uvicorn.Config(
            application(service, tokens, acceptor, stop),
            ssl_certfile=how.tls_cert or None,
            ssl_keyfile=how.tls_key or None,
            ws="websockets-sansio",
            ws_max_size=_LARGEST_MESSAGE,
            ws_ping_interval=None,  # A client stops reading while its caller is behind.
            ws_per_message_deflate=False,
            lifespan="off",
            log_level="error",  # Any unauthenticated client can trigger uvicorn's warnings.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2 * _TIME_TO_FINISH,
        )
        try:
            server_config.load()
        except OSError as error:
            raise PolicyError(
                f"--tls-cert and --tls-key: they are not a matching pair in PEM ({error})"
            ) from None
        for logger in ("uvicorn.error", "asyncio"):
            logging.getLogger(logger).addFilter(RepeatFilter())
        server = _Server(server_config, service, acceptor)
        host, port = listener.getsockname()[:2]
        url = f"http{'s' * bool(how.tls_cert)}://{f'[{host}]' if ':' in host else host}:{port}"

        async def answer() -> None:
            # A call may hold two threads: one that waits for it, and one that writes its input.
            threads = ThreadPoolExecutor(2 * (parallel + bounds.sessions + bounds.steps) + 8)
            asyncio.get_running_loop().set_default_executor(threads)
            print(f"agentbox: listening on {url}", file=sys.stderr, flush=True)
            try:
                await server.serve()
            finally:
                service.close()  # Frees the threads, which the loop waits for.

        asyncio.run(answer())
