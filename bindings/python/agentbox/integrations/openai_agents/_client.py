"""The sandbox client, for a SandboxAgent."""

from __future__ import annotations

import errno
import io
import uuid
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal

from agents.sandbox import Manifest, errors
from agents.sandbox.session import BaseSandboxClient, BaseSandboxSession, SandboxSession, SandboxSessionState
from agents.sandbox.session import pty_types as pty
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User

import agentbox
from agentbox.integrations._common import has_timed_out, notes_on, sandbox_for_interpreter
from agentbox.integrations._description import describe
from agentbox.integrations._places import host_places
from agentbox.integrations.openai_agents._commands import Command
from agentbox.policy import within
from agentbox.session import SessionOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LARGEST_SNAPSHOT = 1 << 30
_WRITABLE = ("/workspace", "/tmp", "/var/tmp")


class AgentboxState(SandboxSessionState):
    """A session's saved state. It holds no policy, so a resumed session gets its client's."""

    type: Literal["agentbox"] = "agentbox"


def _refuse_user(user: str | User | None) -> None:
    if user is not None:
        raise agentbox.PolicyError("a cell has one user, and cannot become another")


def _excluding(paths: set[Path]) -> list[str]:
    """Options for tar."""
    return ["--anchored", "--no-wildcards", *(f"--exclude={'/'.join(['.', *path.parts])}" for path in paths)]


class _Session(BaseSandboxSession):
    def __init__(self, state: SandboxSessionState, box: agentbox.Sandbox, options: SessionOptions) -> None:
        if any(grant.host_path for grant in state.manifest.extra_path_grants):
            raise agentbox.PolicyError("a manifest cannot show the host's paths; give read= to the client")
        self._places = host_places(box.policy, options)
        writable = list(dict.fromkeys([*_WRITABLE, self._places.overlay or "/workspace"]))
        is_writable = any(PurePosixPath(state.manifest.root).is_relative_to(place) for place in writable)
        filesystem = box.policy.filesystem
        if not is_writable and not (filesystem.image and filesystem.writable_root):
            raise agentbox.PolicyError(f"a manifest's root must be within one of {', '.join(writable)}")
        self.state = state
        self._box = box
        self._options = options
        self._longest = box.policy.limits.timeout
        self._opened: agentbox.Session | None = None
        self._commands: dict[int, Command] = {}

    @property
    def _session(self) -> agentbox.Session:
        if self._opened is None:
            raise agentbox.PolicyError("this sandbox session has not been started")
        return self._opened

    async def _ensure_backend_started(self) -> None:
        if await self.running():
            return
        options = self._options.copy()
        options["env"] = {**await self.state.manifest.environment.resolve(), **(options.get("env") or {})}
        self._opened = await self._box.asession(**options)
        (await self._opened.aexec(["mkdir", "-p", "--", self.state.manifest.root])).check()

    async def _shutdown_backend(self) -> None:
        if self._opened:
            await self._opened.aclose()

    async def _after_start_failed(self) -> None:
        await self._shutdown_backend()

    async def running(self) -> bool:
        return self._opened is not None and not self._opened.closed

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        timeout = within(timeout, self._longest)
        try:
            result = await self._session.aexec(command, cwd=self.state.manifest.root, timeout=timeout)
        except agentbox.Error as error:
            raise errors.ExecTransportError(command=command, cause=error, message=str(error)) from error
        if has_timed_out(result):
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        notes = notes_on(result, even_if_ok=result.truncated)
        stderr = result.stderr_bytes + notes.encode()
        return ExecResult(stdout=result.stdout_bytes, stderr=stderr, exit_code=result.exit_status)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty.PtyExecUpdate:
        _refuse_user(user)
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        try:
            started = Command(
                self._session, argv, self.state.manifest.root, within(timeout, self._longest), tty
            )
        except agentbox.Error as error:
            raise errors.ExecTransportError(command=command, cause=error, message=str(error)) from error
        if len(self._commands) >= pty.PTY_PROCESSES_MAX:
            self._commands.pop(next(iter(self._commands))).process.kill()
        name = pty.allocate_pty_process_id(set(self._commands))
        self._commands[name] = started
        milliseconds = pty.clamp_pty_yield_time_ms(int(1000 * (10 if yield_time_s is None else yield_time_s)))
        return await self._update(name, milliseconds, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> pty.PtyExecUpdate:
        if session_id not in self._commands:
            raise errors.PtySessionNotFoundError(session_id=session_id)
        if chars:
            await self._commands[session_id].type(chars)
        asked = int(1000 * (yield_time_s or 0))
        milliseconds = pty.resolve_pty_write_yield_time_ms(yield_time_ms=asked, input_empty=not chars)
        return await self._update(session_id, milliseconds, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        while self._commands:
            self._commands.popitem()[1].process.kill()

    async def _update(self, name: int, milliseconds: int, most_tokens: int | None) -> pty.PtyExecUpdate:
        update = await self._commands[name].update(name, milliseconds / 1000, most_tokens)
        if update.process_id is None:
            self._commands.pop(name, None)
        return update

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        try:
            return io.BytesIO(await self._session.aread_file(self.normalize_path(path)))
        except agentbox.FileError as error:
            if error.errno == errno.ENOENT:
                raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        try:
            await self._session.awrite_file(self.normalize_path(path, for_write=True), data.read())
        except agentbox.FileError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    def _host_paths_in_root(self) -> set[Path]:
        """The host keeps these. To save and restore them would undo its later changes."""
        root = Path(self.state.manifest.root)
        places = [Path(place) for place in (*self._places.read, *self._places.write)]
        if any(root.is_relative_to(place) for place in places):
            return {Path()}
        return {place.relative_to(root) for place in places if place.is_relative_to(root)}

    def _workspace_resume_mount_skip_relpaths(self) -> set[Path]:
        """What the SDK leaves when it empties the root, before it restores a snapshot."""
        return super()._workspace_resume_mount_skip_relpaths() | self._host_paths_in_root()

    async def persist_workspace(self) -> io.IOBase:
        root = self.state.manifest.root
        skipped = _excluding(self._persist_workspace_skip_relpaths() | self._host_paths_in_root())
        tar = self._session.spawn(["tar", "--create", *skipped, "."], cwd=root)
        archive = io.BytesIO()
        try:
            while archive.tell() <= _LARGEST_SNAPSHOT and (piece := await tar.aread(1 << 20)):
                archive.write(piece)
        finally:
            result = tar.kill()
        if not result.ok or archive.tell() > _LARGEST_SNAPSHOT:
            raise errors.WorkspaceArchiveReadError(path=Path(root), context={"tar": result.for_model()})
        archive.seek(0)
        return archive

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self.state.manifest.root
        result = await self._session.aexec(
            ["tar", "--extract", "--no-same-owner", *_excluding(self._host_paths_in_root())],
            cwd=root,
            input=data.read(),
        )
        if not result.ok:
            raise errors.WorkspaceArchiveWriteError(path=Path(root), context={"tar": result.for_model()})


class AgentboxSandboxClient(BaseSandboxClient[None]):
    """Opens sessions, given a Sandbox or a policy. `options` are those of Sandbox.session."""

    backend_id = "agentbox"
    supports_default_options = True

    def __init__(
        self, sandbox: agentbox.Sandbox | agentbox.Policy | None = None, **options: Unpack[SessionOptions]
    ) -> None:
        self._box = sandbox_for_interpreter(sandbox)
        self._options = options

    def instructions(self) -> str:
        """For the SandboxAgent's instructions: limits, network and packages. It opens a session to ask."""
        with self._box.session(**self._options) as session:
            description = describe(self._box, session, self._options)
        return description.for_shell()

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        name = uuid.uuid4()
        manifest = self._validate_manifest_for_create(self._rooted_at_overlay(manifest or Manifest()))
        state = AgentboxState(
            session_id=name, manifest=manifest, snapshot=resolve_snapshot(snapshot, str(name))
        )
        return await self.resume(state)

    def _rooted_at_overlay(self, manifest: Manifest) -> Manifest:
        """Otherwise the agent would work beside the user's project, and not in it."""
        root = host_places(self._box.policy, self._options).overlay
        return (
            manifest.model_copy(update={"root": root}) if root and manifest.root == "/workspace" else manifest
        )

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Resumes in a new cell, from the state's snapshot."""
        if not isinstance(state, AgentboxState):
            raise TypeError(f"the state is of {state.type}, and not of agentbox")
        state.assert_path_grants_rebound()
        return self._wrap_session(_Session(state, self._box, self._options))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session._inner._shutdown_backend()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, AgentboxState)
