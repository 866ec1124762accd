"""The server's side of isolation = "remote". Each connection carries one action, and ends it by closing."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import secrets
import stat
from collections.abc import Callable, Iterable

from starlette.websockets import WebSocket

from agentbox import Checkpoint, Error, FileError, FileInfo, Policy, PolicyError, Session, _native
from agentbox._commands.serve.frame_socket import Frame, FrameSocket, frames_of, frames_of_operation
from agentbox._commands.serve.remote_request import RemoteRequest
from agentbox._commands.serve.running_call import LARGEST_CONTROL, RunningCall, remote_tool
from agentbox._commands.serve.service import LONGEST_SILENCE, TIME_TO_SEND, GoneError, Service
from agentbox._commands.serve.tokens import Caller
from agentbox.job import Request
from agentbox.session import Opening, await_opening

_HEARTBEAT_SECONDS = 5
_SESSION_POLL_SECONDS = 0.1
_TIME_TO_HANG_UP = 30
_LONGEST_NAME = 100
_FILE_TYPES = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK, "other": stat.S_IFIFO}

_granted = functools.lru_cache(32)(_native.intersect)


def _row(file: FileInfo) -> bytes:
    mode = _FILE_TYPES[file.type] | file.mode
    return b"%d %d %d %s\0" % (mode, file.size, file.modified * 1e9, os.fsencode(file.name))


async def _use_checkpoints(
    session: Session, held: dict[bytes, Checkpoint], action: str, names: list[bytes]
) -> None:
    if action == "drop_checkpoints":
        for name in names:
            held.pop(name, None)
        return
    [name] = names
    if action == "checkpoint":
        held[name] = await session.acheckpoint()
    elif name in held:
        await session.arollback(held[name])
    else:
        raise PolicyError("rollback: this checkpoint was not made by this session")


class Client:
    def __init__(self, service: Service, caller: Caller, frames: FrameSocket) -> None:
        self._service = service
        self._caller = caller
        self._frames = frames

    async def answer(self) -> Iterable[Frame]:
        service = self._service
        action, name = await asyncio.wait_for(self._frames.receive(_LONGEST_NAME), LONGEST_SILENCE)
        if action in ("check", "call"):
            with service.place_for_call():
                async with service.turn(self._frames.await_hangup):
                    return await self._call(action == "check")
        if action == "session":
            with service.place("sessions", service.bounds.sessions):
                return await self._open()
        if (self._caller, name) not in service.sessions:
            raise PolicyError("this session is closed; open another")
        session, policy, checkpoints = service.sessions[self._caller, name]
        if action == "branch":
            with service.place("sessions", service.bounds.sessions):
                await self._read_request()
                async with service.sandbox(policy):
                    return await self._keep(await session.abranch(), policy)
        with service.place("steps", service.bounds.steps):
            request = await self._read_request()
            if action in ("checkpoint", "rollback", "drop_checkpoints"):
                await _use_checkpoints(session, checkpoints, action, request.job.get("argv", []))
                return frames_of_operation()
            return await self._step(session, action, request)

    async def _read_request(self) -> RemoteRequest:
        config = self._service.config
        await self._frames.send(("ready", b""))
        reading = RemoteRequest.read(
            self._frames, self._caller, config.names, self._service.bounds.body, config.policy.limits.timeout
        )
        return await asyncio.wait_for(reading, TIME_TO_SEND)

    async def _call(self, only_checks: bool) -> Iterable[Frame]:
        request = await self._read_request()
        policy, withheld = _granted(self._service.ceiling, request.policy)
        async with self._service.sandbox(policy) as box:
            if only_checks:
                return frames_of_operation("\n".join(withheld).encode())
            self._service.begin_task()
            return await self._run(request, lambda fields: box._native.start(fields, True))

    async def _run(
        self, request: RemoteRequest, start: Callable[[dict[str, object]], _native.Call]
    ) -> Iterable[Frame]:
        if 0 < request.input_size <= self._service.bounds.body:  # So that the program gets a file.
            request.job["input"] = await asyncio.wait_for(self._whole_input(), TIME_TO_SEND)
        result = await RunningCall(self._frames, request).run(start)
        self._service.metrics.count(result)
        return frames_of(result)

    async def _open(self) -> Iterable[Frame]:
        request = await self._read_request()
        policy = _granted(self._service.ceiling, request.policy)[0]
        fields = Request(request.job, None).fields
        tools = {name: remote_tool(name) for name in request.tools}
        async with self._service.sandbox(policy) as box:
            self._service.begin_task()
            session = await await_opening(
                lambda: Opening(_native.start_session(box._native, fields, tools, None), True, False)
            )
            return await self._keep(session, policy)

    async def _keep(self, session: Session, policy: str) -> Iterable[Frame]:
        """Keeps the session open until the client sends `end` or `cancel`, or it ends by itself."""
        name = secrets.token_hex(16).encode()
        self._service.sessions[self._caller, name] = session, policy, {}
        try:
            await self._frames.send(("session", name))
            while not session.closed:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._frames.receive(0), _SESSION_POLL_SECONDS)
                    break
        finally:
            del self._service.sessions[self._caller, name]
            result = await session.aclose()
        return frames_of(result)

    async def _step(self, session: Session, action: str, request: RemoteRequest) -> Iterable[Frame]:
        if action == "step":
            return await self._run(request, lambda fields: session._native.start(fields, True))
        if action == "shell":
            return await self._run(request, lambda fields: session._native.start_shell(fields, True))
        if action == "variables_lost":
            return frames_of_operation("\n".join(session.variables_lost).encode())
        if action == "spawn":
            return await self._run(request, session._native.spawn)
        arguments = request.job.get("argv", [])
        if action == "tighten":
            rules = Policy.from_toml(f"network.allow = [{b', '.join(arguments).decode()}]").network.allow
            await session.atighten(rules)
            return frames_of_operation()
        [path] = arguments
        try:
            return frames_of_operation(await self._operate_on_file(session, action, path, request.max_bytes))
        except FileError as error:
            return frames_of_operation(errno=error.errno or 0)

    async def _operate_on_file(self, session: Session, action: str, path: str, most: int) -> bytes:
        if action == "read_file":
            return await session.aread_file(path, max_bytes=min(most, self._service.bounds.body))
        if action == "list_files":
            return b"".join(map(_row, await session.alist_files(path)))
        if action == "finish_restore":
            return await asyncio.to_thread(session._native.finish_restore, os.fsencode(path))
        if action == "write_file":
            await session.awrite_file(path, await asyncio.wait_for(self._whole_input(), TIME_TO_SEND))
        elif action in ("remove", "remove_tree"):
            await session.aremove(path, recursive=action == "remove_tree")
        else:
            raise PolicyError(f"the server does not know {action!r}; it may need a later agentbox")
        return b""

    async def _whole_input(self) -> bytearray:
        data = bytearray()
        while (frame := await self._frames.receive(LARGEST_CONTROL))[0] == "input":
            data += frame[1]
            if len(data) > self._service.bounds.body:
                raise PolicyError("the file is larger than the server's --max-body")
            await self._frames.send(("taken", b"%d" % len(frame[1])))
        if frame[0] != "end":
            raise PolicyError("the write was cancelled")
        return data


async def _send_heartbeats(frames: FrameSocket) -> None:
    with contextlib.suppress(GoneError):
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await frames.send(("beat", b""))


async def _reply(service: Service, caller: Caller, frames: FrameSocket) -> Iterable[Frame]:
    try:
        return await Client(service, caller, frames).answer()
    except (PolicyError, ValueError) as error:
        return [("policy_error", str(error).encode(errors="replace"))]
    except asyncio.TimeoutError:
        return [("host_error", b"the request did not arrive in time")]
    except Error as error:
        service.metrics.calls.labels("error").inc()
        return [("host_error", str(error).encode(errors="replace"))]


async def answer_client(service: Service, socket: WebSocket) -> None:
    await socket.accept()
    frames = FrameSocket(socket)
    heartbeats = asyncio.create_task(_send_heartbeats(frames))
    try:
        with contextlib.suppress(GoneError, asyncio.TimeoutError):
            await frames.send(*await _reply(service, socket.state.caller, frames))
            # Closing with input unread would reset the connection, and lose the reply.
            await asyncio.wait_for(frames.await_hangup(), _TIME_TO_HANG_UP)
    finally:
        heartbeats.cancel()
