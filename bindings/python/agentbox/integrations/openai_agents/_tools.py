"""Tools for any Agent."""

from __future__ import annotations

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

from agentbox.integrations._common import (
    MOST_CHARACTERS,
    SessionHolder,
    has_timed_out,
    images_in,
    notes_on,
)
from agentbox.policy import within


class AgentboxTools(SessionHolder):
    """Tools that share one session, until close()."""

    async def shell_executor(self, request: ShellCommandRequest) -> ShellResult:
        """For a ShellTool. A timeout that the model asks for can only shorten the policy's."""
        action = request.data.action
        timeout = within((action.timeout_ms or 0) / 1000, self._longest)
        outputs = []
        for command in action.commands:
            result = await self.session.ashell(command, timeout=timeout)
            timed_out = has_timed_out(result)
            outcome = (
                ShellCallOutcome("timeout") if timed_out else ShellCallOutcome("exit", result.exit_status)
            )
            notes = notes_on(result) + "\nagentbox: the output was cut" * result.truncated
            outputs.append(ShellCommandOutput(result.stdout, result.stderr + notes, outcome, command))
            if timed_out:
                break
        return ShellResult(outputs)

    def shell_tool(self) -> ShellTool:
        return ShellTool(executor=self.shell_executor)

    def code_tool(self) -> FunctionTool:
        async def run_python(code: str) -> list[ToolOutputText | ToolOutputImage]:
            """Run Python in a sandbox, in /workspace. Variables and files last between calls. You get its
            output, the value of its last expression, and any plots.

            Args:
                code: The source.
            """
            result = await self.session.arun(code)
            urls = (
                f"data:{kind};base64,{base64.b64encode(data).decode()}" for kind, data in images_in(result)
            )
            images = (ToolOutputImage(image_url=url) for url in urls)
            return [ToolOutputText(text=result.for_model(MOST_CHARACTERS)), *images]

        return function_tool(run_python)
