"""`agentbox mcp`: one session, as tools on standard input and output. No tool can change the policy."""

import asyncio
import base64
import binascii
import contextlib
import dataclasses
import inspect
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Literal, cast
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
from agentbox._commands.saved_diff import SavedDiff
from agentbox.integrations._common import MOST_CHARACTERS, image_type, text_and_images
from agentbox.integrations._description import describe
from agentbox.integrations._renewal import reason_of, renew
from agentbox.policy import within
from agentbox.session import SessionOptions

_LARGEST_FILE = 10 << 20
_MOST_LISTED = 1000

Timeout = Annotated[float | None, Field(gt=0, description="Seconds. It can only shorten the usual limit.")]


def _text(text: str) -> TextContent:
    return TextContent(type="text", text=text)


def _image(mime_type: str, data: bytes) -> ImageContent:
    return ImageContent(type="image", mime_type=mime_type, data=base64.b64encode(data).decode())


def _diff_for_model(changes: agentbox.Changes, path: str) -> str:
    wanted = posixpath.normpath(path).removeprefix("/workspace").strip("/")
    if wanted not in ("", "."):
        files = [each for each in changes.files if f"{each.path}/".startswith(f"{wanted}/")]
        changes = dataclasses.replace(changes, files=files)
    text = changes.diff(binary=False) or "There are no changes.\n"
    if len(text) > MOST_CHARACTERS:
        headings = "".join(line for line in text.splitlines(True) if line.startswith("diff --git "))
        text = f"{text[:MOST_CHARACTERS]}\n[Cut here. Give a path to see one file of:]\n{headings[:4000]}"
    notes = {
        "New commits": [commit.subject for commit in changes.commits],
        "Committed or staged in a version that is not shown": changes.not_in_diff,
        "Left out, since git ignores them": sorted({name.split("/")[0] for name in changes.ignored}),
        "Could not be compared": changes.omitted,
    }
    return text + "".join(f"{what}: {names!r:.1000}\n" for what, names in notes.items() if names)


class Tools:
    def __init__(self, box: agentbox.Sandbox, config: CommandConfig, overlay: str, diff: str) -> None:
        self._box = box
        self._longest = config.policy.limits.timeout
        self._options = cast(SessionOptions, config.names | {"overlay": overlay or None})
        self._diff = SavedDiff(diff) if overlay else None
        self._session = box.session(**self._options)
        if self._diff:
            self._diff.save(self._session.changes())  # A file that cannot be written is an error now.
        self.description = describe(box, self._session, self._options)
        self._reopening = asyncio.Lock()
        self._carried = ""

    async def run_code(self, code: str, language: str = "python", timeout: Timeout = None) -> CallToolResult:
        """Run code in a Linux sandbox."""
        limit = within(timeout, self._longest)
        return await self._run(lambda session: session.arun(code, language=language, timeout=limit))

    async def run_command(self, command: str, timeout: Timeout = None) -> CallToolResult:
        """Run a command in the sandbox's bash, which starts in the workspace. Files, the current folder,
        variables and an activated virtualenv last between calls. End a command with & to leave it running."""
        return await self._run(
            lambda session: session.ashell(command, timeout=within(timeout, self._longest))
        )

    async def show_diff(self, path: str = "") -> str:
        """Show how the workspace now differs from the user's folder, as a diff. Files that git ignores are
        left out. Give a path in the workspace to see only that file or folder."""
        async with self._using() as session:
            changes = await session.achanges()
        return await asyncio.to_thread(_diff_for_model, changes, path)

    async def write_file(self, path: str, content: str, encoding: Literal["text", "base64"] = "text") -> str:
        """Write a file in the sandbox, and make its folders. A relative path starts at the workspace."""
        try:
            data = (
                content if encoding == "text" else base64.b64decode("".join(content.split()), validate=True)
            )
        except (binascii.Error, ValueError) as error:
            raise ToolError(f"content: it is not base64: {error}") from None
        async with self._using() as session:
            await session.awrite_file(path, data)
        if self._diff:
            self._diff.save_soon(session)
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

    def save_diff(self) -> None:
        if self._diff:
            self._diff.save_from(self._session)

    async def _run(self, step: Callable[[agentbox.Session], Awaitable[agentbox.Result]]) -> CallToolResult:
        async with self._using() as session:
            result = await step(session)
        if self._diff and (result.files or result.files_deleted or result.files_omitted):
            self._diff.save_soon(session)
        text, images = text_and_images(result)
        content: list[ContentBlock] = [_text(text), *(_image(*each) for each in images)]
        return CallToolResult(content=content, is_error=not result.ok)

    async def _reopen(self) -> None:
        renewal = await asyncio.to_thread(renew, self._box, self._session, self._options)
        self._session, self._carried = renewal.session, renewal.carried
        # A diff that lacks some of the work must not replace the one that was saved.
        if not renewal.has_all_files and self._diff and self._diff.file:
            self._diff = SavedDiff("")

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
                raise ToolError(
                    f"{reason_of(error)}. The next call has a new one, with {self._carried}."
                ) from None
        except agentbox.Error as error:
            raise ToolError(str(error)) from None


def run(config: CommandConfig, overlay: str, diff: str) -> None:
    with config.sandbox() as box:
        tools = Tools(box, config, overlay, diff)
        facts = tools.description
        instructions = f"These tools share one Linux sandbox.\n{facts.in_full()}"
        server = MCPServer(
            "agentbox", instructions=instructions, version=agentbox.__version__, log_level="WARNING"
        )
        # Many clients do not show a server's instructions to the model.
        facts_by_tool = {"run_code": facts.in_full(), "run_command": facts.for_shell()}
        readers: list[Callable[..., object]] = [tools.read_file, tools.list_files]
        readers += [tools.show_diff] * bool(overlay)
        writers: list[Callable[..., object]] = [tools.run_code, tools.run_command, tools.write_file]
        for tool in writers + readers:
            hints = ToolAnnotations(
                read_only_hint=tool in readers,
                open_world_hint=bool(config.policy.network.allow),
            )
            description = f"{inspect.getdoc(tool)}\n{facts_by_tool.get(tool.__name__, '')}".strip()
            server.add_tool(tool, description=description, annotations=hints, structured_output=False)
        try:
            server.run("stdio")
        finally:
            tools.save_diff()
