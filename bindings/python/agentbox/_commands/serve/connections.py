"""Accepts connections, and bounds those that have no request under way, in number and in time."""

from __future__ import annotations

import asyncio
import contextlib
import resource
import socket
import ssl
import time
from collections.abc import Callable, Iterator

from agentbox._commands.serve.service import TIME_TO_SEND

_MOST_IDLE = 1024
_TIME_TO_SHOW_A_TOKEN = 10
_TIME_BEFORE_EVICTION = 1  # So that a burst of honest clients do not push one another out.
_PAUSE = 0.05

ProtocolFactory = Callable[["Connection"], asyncio.Protocol]


class Connection:
    def __init__(
        self, accepted: socket.socket, protocol_for: ProtocolFactory, tls: ssl.SSLContext | None
    ) -> None:
        self._socket = accepted
        self._transport: asyncio.Transport | None = None
        self._opening = asyncio.create_task(self._open(protocol_for, tls))

    async def _open(self, protocol_for: ProtocolFactory, tls: ssl.SSLContext | None) -> None:
        try:
            self._transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol_for(self), self._socket, ssl=tls
            )
        except OSError:  # Its TLS handshake failed, and asyncio closes it.
            return

    @property
    def is_closed(self) -> bool:
        return self._socket.fileno() < 0

    def drop(self) -> None:
        if self._transport:
            self._transport.abort()
        else:  # Its TLS handshake then fails.
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


class _IdleConnections:
    """A set of idle connections, oldest first, bounded in number and in age."""

    def __init__(self, most: int, seconds: float) -> None:
        self._most = most
        self._seconds = seconds
        self._since: dict[Connection, float] = {}

    def add(self, connection: Connection) -> None:
        self._since[connection] = time.monotonic()

    def discard(self, connection: Connection) -> None:
        self._since.pop(connection, None)

    def drop_all(self) -> None:
        for each in self._since:
            if not each.is_closed:
                each.drop()

    def is_full(self) -> bool:
        if len(self._since) >= self._most:
            self._since = {each: since for each, since in self._since.items() if not each.is_closed}
        return len(self._since) >= self._most

    def drop_overdue(self) -> None:
        is_full = self.is_full()
        while self._since:
            oldest, since = next(iter(self._since.items()))
            is_crowded = is_full and len(self._since) >= self._most
            if time.monotonic() - since < (_TIME_BEFORE_EVICTION if is_crowded else self._seconds):
                return
            del self._since[oldest]
            if not oldest.is_closed:
                oldest.drop()


class Acceptor:
    """Replaces asyncio's accept loop, which uses up all descriptors and then logs errors without end."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        most = min(_MOST_IDLE, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._unauthenticated = _IdleConnections(most, _TIME_TO_SHOW_A_TOKEN)
        # These have shown a token, and may still be reading a long reply.
        self._served = _IdleConnections(most, TIME_TO_SEND)

    @contextlib.contextmanager
    def serving(self, connection: Connection) -> Iterator[None]:
        """Marks a connection as busy during an authenticated request."""
        self._unauthenticated.discard(connection)
        self._served.discard(connection)
        try:
            yield
        finally:
            self._served.add(connection)

    async def run(self, protocol_for: ProtocolFactory, tls: ssl.SSLContext | None) -> None:
        """Accepts connections until cancelled."""
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        sweeping = asyncio.create_task(self._sweep())
        try:
            while True:
                while self._unauthenticated.is_full():
                    await asyncio.sleep(_PAUSE)
                    self._unauthenticated.drop_overdue()
                try:
                    accepted, _ = await loop.sock_accept(self._listener)
                except OSError:  # The connection was reset while queued, or no descriptor is free.
                    await asyncio.sleep(_PAUSE)
                    continue
                self._unauthenticated.add(Connection(accepted, protocol_for, tls))
                self._unauthenticated.drop_overdue()
                await asyncio.sleep(0)  # sock_accept does not yield if a connection is ready.
        finally:
            sweeping.cancel()
            self._listener.close()
            self._unauthenticated.drop_all()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_TIME_BEFORE_EVICTION)
            self._unauthenticated.drop_overdue()
            self._served.drop_overdue()
