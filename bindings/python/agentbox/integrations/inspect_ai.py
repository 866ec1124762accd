"""`sandbox="agentbox"` for Inspect. Each sample has a session of its own."""

from __future__ import annotations

import asyncio
import contextlib
import errno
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

_LONGEST_NAME = 60  # Characters that fit in a label's 256 bytes.


def _policy(config: SandboxEnvironmentConfigType | None) -> agentbox.Policy:
    if isinstance(config, str):
        return agentbox.Policy.load(config)
    if config is not None:
        raise agentbox.PolicyError("the sandbox's config must be the path of a policy in TOML")
    limits = {"output": SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, "session_idle": None}
    return agentbox.Policy(preset="large", limits=limits)


@sandboxenv(name="agentbox")
class AgentboxEnvironment(SandboxEnvironment):
    def __init__(self, session: agentbox.Session) -> None:
        super().__init__()
        self.session = session
        self._own_user: list[str] = []

    @classmethod
    def config_files(cls) -> list[str]:
        return ["agentbox.toml"]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        await asyncio.to_thread(sandbox_for, _policy(config))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        box = await asyncio.to_thread(sandbox_for, _policy(config))
        return {"default": cls(await box.asession(task=task_name[:_LONGEST_NAME]))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).session.aclose()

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
        await self._check_user(user)
        try:
            with self._reporting_faults():
                result = await self.session.aexec(cmd, input=input, cwd=cwd, env=env, timeout=timeout)
        except agentbox.PolicyError as error:
            return ExecResult(False, REFUSED, "", f"agentbox: {error}")
        if has_timed_out(result):
            raise SandboxTimeoutError(f"The command {result.summary()}.", result.stdout, reason="command")
        if result.start_errno == errno.EACCES:
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        if result.truncated:
            limit = max(len(result.stdout_bytes), len(result.stderr_bytes))
            raise OutputLimitExceededError(f"{limit} bytes", result.stdout + result.stderr)
        return ExecResult(result.ok, result.exit_status, result.stdout, result.stderr + notes_on(result))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._check_user(user)
        with self._reporting_faults(file):
            await self.session.awrite_file(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        await self._check_user(user)
        try:
            with self._reporting_faults(file):
                data = await self.session.aread_file(
                    file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
                )
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
        return data.decode() if text else data

    async def _check_user(self, user: str | None) -> None:
        if user is not None and not self._own_user:
            self._own_user = (await self.exec(["sh", "-c", "id -u; id -un"])).stdout.split()
        if user is not None and user not in self._own_user:
            raise SandboxUserUnsupportedError(f"a cell has one user, and cannot become {user!r}")

    @contextlib.contextmanager
    def _reporting_faults(self, file: str | None = None) -> Iterator[None]:
        """As the errors that Inspect tells a model of. Any other ends the sample."""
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
