"""`agentbox mcp`: one session, as tools on standard input and output. No tool can change the policy."""

import asyncio
import base64
import binascii
import contextlib
import io
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator
from typing import Annotated, Literal
from urllib.parse import quote

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import (
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
    ToolAnnotations,
)
from pydantic import Field

import agentbox
from agentbox._commands import CommandConfig
from agentbox.integrations._common import MOST_CHARACTERS, arun_step, image_type, images_in, shell_job
from agentbox.policy import within

_LARGEST_FILE = 10 << 20
_MOST_LISTED = 1000

Timeout = Annotated[float | None, Field(gt=0, description="Seconds. It can only shorten the usual limit.")]


def _text(text: str) -> TextContent:
    return TextContent(type="text", text=text)


def _image(mime_type: str, data: bytes) -> ImageContent:
    return ImageContent(type="image", mime_type=mime_type, data=base64.b64encode(data).decode())


def _write_archive(result: agentbox.Result, path: str) -> None:
    """Writes a result's files as a tar archive. Masked files are left out, since their text is lost."""
    with tarfile.open(path, "w") as archive:
        for name, mode in result.folders.items():
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            archive.addfile(folder)
        for name in result.files.keys() - result.files_masked:
            file = tarfile.TarInfo(name)
            file.size, file.mode, file.mtime = len(result.files[name]), result.file_modes[name], time.time()
            archive.addfile(file, io.BytesIO(result.files[name]))


class Tools:
    def __init__(self, box: agentbox.Sandbox, config: CommandConfig) -> None:
        self._box = box
        self._config = config
        self._session = box.session(**config.names)
        self._reopening = asyncio.Lock()
        self._carried = ""

    async def run_code(self, code: str, language: str = "python", timeout: Timeout = None) -> CallToolResult:
        """Run code in a Linux sandbox, in /workspace. Python keeps its variables between calls, and gives
        the value of its last expression and any plots. Other languages: bash, javascript, c, cpp, go, java
        and rust, where they are installed."""
        return await self._run(agentbox.Job(code, language=language), timeout)

    async def run_command(self, command: str, timeout: Timeout = None) -> CallToolResult:
        """Run a bash command in the sandbox, in /workspace. Files last between calls."""
        return await self._run(shell_job(command), timeout)

    async def write_file(self, path: str, content: str, encoding: Literal["text", "base64"] = "text") -> str:
        """Write a file in the sandbox, and make its folders. A relative path starts at /workspace."""
        try:
            data = (
                content if encoding == "text" else base64.b64decode("".join(content.split()), validate=True)
            )
        except (binascii.Error, ValueError) as error:
            raise ToolError(f"content: it is not base64: {error}") from None
        async with self._using() as session:
            await session.awrite_file(path, data)
        return "Written."

    async def read_file(self, path: str) -> CallToolResult:
        """Read a file of up to 10 MiB from the sandbox, as text, an image or a binary resource."""
        async with self._using() as session:
            data = await session.aread_file(path, max_bytes=_LARGEST_FILE)
        if mime_type := image_type(data):
            return CallToolResult(content=[_image(mime_type, data)])
        with contextlib.suppress(UnicodeDecodeError):
            return CallToolResult(content=[_text(data.decode())])
        blob = BlobResourceContents(
            uri=f"agentbox:{quote(path)}",
            mime_type="application/octet-stream",
            blob=base64.b64encode(data).decode(),
        )
        return CallToolResult(content=[EmbeddedResource(type="resource", resource=blob)])

    async def list_files(self, path: str = ".") -> str:
        """List a folder of the sandbox: the type, size in bytes and name of each entry."""
        async with self._using() as session:
            files = sorted(await session.alist_files(path), key=lambda file: file.name)
        lines = [f"{file.type} {file.size} {file.name!r}" for file in files[:_MOST_LISTED]]
        lines += [f"and {len(files) - _MOST_LISTED} more"] * (len(files) > _MOST_LISTED)
        return "\n".join(lines) or "The folder is empty."

    async def _run(self, job: agentbox.Job, timeout: float | None) -> CallToolResult:
        async with self._using() as session:
            result = await arun_step(session, job, within(timeout, self._config.policy.limits.timeout))
        content: list[ContentBlock] = [_text(result.for_model(MOST_CHARACTERS))]
        content += [_image(*each) for each in images_in(result)]
        return CallToolResult(content=content, is_error=not result.ok)

    async def _reopen(self) -> None:
        """Opens a new session with the files of the one that ended, since they exist nowhere else."""
        session = await self._box.asession(**self._config.names)
        ended, self._session = self._session, session
        try:
            last = await ended.aclose()
            with tempfile.NamedTemporaryFile() as archive:
                await asyncio.to_thread(_write_archive, last, archive.name)
                await session.arestore(archive.name)
        except (agentbox.Error, OSError) as error:
            self._carried = f"no files or variables ({error})"
            return
        lost = [*last.files_omitted, *last.files_masked]
        if "." in lost and not last.files:
            self._carried = "no files or variables"
        else:
            exceptions = f" except {lost!r:.1000}" if lost else ""
            self._carried = f"the files of /workspace{exceptions}, and no variables or processes"

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[agentbox.Session]:
        session = self._session
        try:
            try:
                yield session
            except agentbox.Error as error:
                if not session.closed:
                    raise
                async with self._reopening:
                    if self._session is session:
                        await self._reopen()
                reason = str(error).partition("; open another")[0]  # The rest is advice for a programmer.
                raise ToolError(f"{reason}. The next call has a new one, with {self._carried}.") from None
        except agentbox.Error as error:
            raise ToolError(str(error)) from None


def run(config: CommandConfig) -> None:
    with config.sandbox() as box:
        tools = Tools(box, config)
        server = MCPServer("agentbox", version=agentbox.__version__, log_level="WARNING")
        for tool in (tools.run_code, tools.run_command, tools.write_file, tools.read_file, tools.list_files):
            hints = ToolAnnotations(
                read_only_hint=tool in (tools.read_file, tools.list_files),
                open_world_hint=bool(config.policy.network.allow),
            )
            server.add_tool(tool, annotations=hints, structured_output=False)
        server.run("stdio")
