"""A backend for LangChain's deepagents."""

from __future__ import annotations

import copy
import errno
import functools
import uuid
from collections.abc import Callable
from typing import Any

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

import agentbox
from agentbox._caller import Start
from agentbox.integrations._common import REFUSED, SessionHolder, notes_on
from agentbox.policy import within

_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EISDIR: "is_directory",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "permission_denied"),
    **dict.fromkeys((errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP), "invalid_path"),
}


_FILE_TOOLS = ("ls", "read", "write", "edit", "delete", "grep", "glob")
_LONGEST_ARGUMENT = 30_000  # Characters that fit in the kernel's 128 KiB.


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


class AgentboxSandbox(SessionHolder, BaseSandbox):
    """One session, until close(). A timeout that the model asks for can only shorten the policy's."""

    _uses_shell = True

    @functools.cached_property
    def id(self) -> str:
        return f"agentbox-{uuid.uuid4().hex}"

    @property
    def backend(self) -> CompositeBackend:
        """The backend for an agent. With the bare sandbox, it would write long results and history to /."""
        return CompositeBackend(self, {}, artifacts_root="/tmp/deepagents")

    def instructions(self) -> str:
        """For the agent's system prompt: the working folder, limits, network, languages and packages."""
        return self._description.for_shell()

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return self._response(self.session._wait(*self._step(command, timeout)))
        except agentbox.PolicyError as error:
            return self._refusal(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            return self._response(await self.session._wait_async(*self._step(command, timeout)))
        except agentbox.PolicyError as error:
            return self._refusal(error)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _step(self, command: str, timeout: int | None) -> tuple[dict[str, object], Start | None]:
        command = f"exec 2>&1; {command}"
        job: dict[str, object] = {"timeout": within(timeout, self._longest)}
        if not self._uses_shell and len(command) <= _LONGEST_ARGUMENT:
            return job | {"argv": ["bash", "-c", "--", command]}, None
        start = self.session._native.start_shell if self._uses_shell else None
        return job | {"source": command, "language": "bash"}, start

    def _response(self, result: agentbox.Result) -> ExecuteResponse:
        notes = notes_on(result, even_if_ok=self._uses_shell)  # The file tools parse their output.
        return ExecuteResponse(result.stdout + result.stderr + notes, result.exit_status, result.truncated)

    def _refusal(self, error: agentbox.PolicyError) -> ExecuteResponse:
        if self.session.closed:
            raise error
        return ExecuteResponse(f"agentbox: {error}", REFUSED)

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, "invalid_path")
        try:
            self.session.write_file(path, content)
        except agentbox.FileError as error:
            return FileUploadResponse(path, _ERRORS.get(error.errno, str(error)))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self.session.read_file(path))
        except agentbox.FileError as error:
            return FileDownloadResponse(path, error=_ERRORS.get(error.errno, str(error)))


def _apart_from_the_shell(tool: Callable[..., Any]) -> Callable[..., Any]:
    """deepagents' file tools are commands too. What the model has set in its shell must not break them."""

    @functools.wraps(tool)
    def call(self: AgentboxSandbox, *arguments: object, **keywords: object) -> Any:
        apart = copy.copy(self)
        apart._uses_shell = False
        return tool(apart, *arguments, **keywords)

    return call


for _name in (*_FILE_TOOLS, *(f"a{name}" for name in _FILE_TOOLS)):
    setattr(AgentboxSandbox, _name, _apart_from_the_shell(getattr(BaseSandbox, _name)))
