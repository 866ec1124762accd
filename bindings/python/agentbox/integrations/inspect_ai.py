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
    def __init__(self, session: agentbox.Session, output_limit: int | None = None) -> None:
        super().__init__()
        self.session = session
        self._policys_limit = output_limit
        self._first_limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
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
        session = await box.asession(task=task_name[:_LONGEST_NAME])
        return {"default": cls(session, box.policy.limits.output)}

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
        limit = self._output_limit()
        out, err = _Stream(limit), _Stream(limit)  # A result keeps only limits.output, which is fixed.
        try:
            with self._reporting_faults():
                result = await self.session.aexec(
                    cmd, input=input, cwd=cwd, env=env, timeout=timeout, on_stdout=out.add, on_stderr=err.add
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
