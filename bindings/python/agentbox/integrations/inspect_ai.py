"""`sandbox="agentbox"` for Inspect. Each sample has a session of its own, or one for each service."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import posixpath
from collections.abc import Iterator
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

import agentbox
from agentbox.integrations._common import REFUSED, has_timed_out, notes_on, sandbox_for
from agentbox.integrations._inspect_task import TASK_FILES, task_of
from agentbox.integrations._service_cell import ServiceCell
from agentbox.integrations._services import LONGEST_LABEL, start_services
from agentbox.integrations._user_files import read_as, write_as


def _policy(config: SandboxEnvironmentConfigType | None) -> agentbox.Policy:
    if isinstance(config, str):
        return agentbox.Policy.load(config)
    if config is not None:
        raise agentbox.PolicyError(
            "the sandbox's config must be a policy in TOML, a Dockerfile or a compose file"
        )
    limits = {"output": SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, "session_idle": None}
    return agentbox.Policy(preset="large", limits=limits)


class _Stream:
    """Keeps a stream's text until it has passed a limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[str] = []
        self._size = 0

    def add(self, text: str) -> None:
        if not self.is_too_long:
            self._pieces.append(text)
            self._size += len(text.encode())

    @property
    def is_too_long(self) -> bool:
        return self._size > self._limit

    @property
    def text(self) -> str:
        return "".join(self._pieces)[: self._limit]


@sandboxenv(name="agentbox")
class AgentboxEnvironment(SandboxEnvironment):
    def __init__(
        self, session: agentbox.Session, policy: agentbox.Policy, service: ServiceCell | None = None
    ) -> None:
        super().__init__()
        self.session = session
        self._service = service
        self._default_user = service.user if service else None
        self._has_users = policy.user == "root" and bool(policy.filesystem.image)
        self._policys_limit = policy.limits.output
        self._first_limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        self._own_user: list[str] = []

    @classmethod
    def config_files(cls) -> list[str]:
        return ["agentbox.toml", *TASK_FILES]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        # A compose file can name a sample's metadata, so its images wait for the samples.
        if config is None or (isinstance(config, str) and config.endswith(".toml")):
            await asyncio.to_thread(sandbox_for, _policy(config))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if task := await asyncio.to_thread(task_of, config, metadata):
            cells = await start_services(*task, task_name)
            return {name: cls(cell.session, cell.policy, cell) for name, cell in cells.items()}
        box = await asyncio.to_thread(sandbox_for, _policy(config))
        return {"default": cls(await box.asession(task=task_name[:LONGEST_LABEL]), box.policy)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            own = environment.as_type(cls)
            await (own._service.close() if own._service else own.session.aclose())

    @classmethod
    def default_concurrency(cls) -> int:
        return 64  # More sessions than max_cells would wait on threads that the others need.

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        user = await self._user_for(user)
        limit = self._output_limit()
        out, err = _Stream(limit), _Stream(limit)  # A result keeps only limits.output, which is fixed.
        try:
            with self._reporting_faults():
                result = await self.session.aexec(
                    cmd,
                    input=input,
                    cwd=self._path(cwd or "") or None,
                    env=env,
                    user=user,
                    timeout=timeout,
                    on_stdout=out.add,
                    on_stderr=err.add,
                )
        except agentbox.PolicyError as error:
            return ExecResult(False, REFUSED, "", f"agentbox: {error}")
        if has_timed_out(result):
            raise SandboxTimeoutError(f"The command {result.summary()}.", out.text, reason="command")
        if result.start_errno == errno.EACCES:
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        if out.is_too_long or err.is_too_long:
            raise OutputLimitExceededError(f"{limit} bytes", out.text + err.text)
        return ExecResult(result.ok, result.exit_status, out.text, err.text + notes_on(result))

    def _output_limit(self) -> int:
        """Inspect raises its limit while it reads large output, such as a request to a service."""
        current = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if current > self._first_limit or self._policys_limit is None:
            return current
        return min(current, self._policys_limit)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        user = await self._user_for(user)
        with self._reporting_faults(file):
            if user is None:
                await self.session.awrite_file(self._path(file), contents)
            else:
                await write_as(self.session, user, self._path(file), contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        user, limit = await self._user_for(user), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with self._reporting_faults(file):
                if user is None:
                    data = await self.session.aread_file(self._path(file), max_bytes=limit)
                else:
                    data = await read_as(self.session, user, self._path(file), limit)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    def _path(self, path: str) -> str:
        return posixpath.join(self._service.cwd, path) if self._service else path

    async def _user_for(self, user: str | None) -> str | None:
        """Returns None for the session's own user."""
        if user is None or self._has_users:
            return user or self._default_user
        if not self._own_user:
            self._own_user = (await self.exec(["sh", "-c", "id -u; id -un"])).stdout.split()
        if user not in self._own_user:
            raise SandboxUserUnsupportedError(
                f"with no task image a cell has one user, and it is not {user!r}"
            )
        return None

    @contextlib.contextmanager
    def _reporting_faults(self, file: str | None = None) -> Iterator[None]:
        """Converts errors to the kinds that Inspect shows a model. Any other kind ends the sample."""
        try:
            yield
        except agentbox.FileError as error:
            number = errno.EACCES if error.errno == errno.EROFS else error.errno
            raise OSError(number, (error.strerror or "").rpartition(": ")[2], file) from None
        except agentbox.Error as error:
            if isinstance(error, agentbox.HostError) or self.session.closed:
                raise SandboxUnavailableError(str(error)) from error
            if file is not None:
                raise PermissionError(errno.EACCES, str(error), file) from None
            raise
