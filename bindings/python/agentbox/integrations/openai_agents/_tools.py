"""Tools for any Agent."""

from __future__ import annotations

import asyncio
import base64

from agents import (
    FunctionTool,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    ToolOutputImage,
    ToolOutputText,
    function_tool,
)

from agentbox import PolicyError
from agentbox.integrations._common import (
    REFUSED,
    SessionHolder,
    has_timed_out,
    notes_on,
    text_and_images,
)
from agentbox.policy import within


class AgentboxTools(SessionHolder):
    """Tools that share one session, until close()."""

    def instructions(self) -> str:
        """Limits, network and packages, for the Agent's instructions. A ShellTool has no description."""
        return self._description.for_shell()

    async def shell_executor(self, request: ShellCommandRequest) -> ShellResult:
        """For a ShellTool. A timeout that the model asks for can only shorten the policy's."""
        action = request.data.action
        timeout = within((action.timeout_ms or 0) / 1000, self._longest)
        outputs = []
        for command in action.commands:
            try:
                result = await self.session.ashell(command, timeout=timeout)
            except PolicyError as error:
                notice = await asyncio.to_thread(self._after_ending, error)
                outputs.append(ShellCommandOutput("", notice, ShellCallOutcome("exit", REFUSED), command))
                break
            timed_out = has_timed_out(result)
            outcome = (
                ShellCallOutcome("timeout") if timed_out else ShellCallOutcome("exit", result.exit_status)
            )
            notes = notes_on(result, even_if_ok=True)
            outputs.append(ShellCommandOutput(result.stdout, result.stderr + notes, outcome, command))
            if timed_out:
                break
        return ShellResult(outputs)

    def shell_tool(self) -> ShellTool:
        return ShellTool(executor=self.shell_executor)

    def code_tool(self) -> FunctionTool:
        async def run_python(code: str) -> list[ToolOutputText | ToolOutputImage]:
            """Run Python in a Linux sandbox.

            Args:
                code: The source.
            """
            try:
                text, images = text_and_images(await self.session.arun(code))
            except PolicyError as error:
                text, images = await asyncio.to_thread(self._after_ending, error), []
            urls = (f"data:{kind};base64,{base64.b64encode(data).decode()}" for kind, data in images)
            return [ToolOutputText(text=text), *(ToolOutputImage(image_url=url) for url in urls)]

        description = f"Run Python in a Linux sandbox.\n{self._description.for_python()}"
        return function_tool(run_python, description_override=description)
