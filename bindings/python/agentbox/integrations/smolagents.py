"""An executor for smolagents' CodeAgent."""

from __future__ import annotations

import dataclasses
import json
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

import agentbox
from agentbox.integrations import _smolagents_link as link
from agentbox.integrations._common import MOST_CHARACTERS, SessionHolder
from agentbox.session import SessionOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LARGEST_MESSAGE = 32 << 20
_INSTALL = "import _agentbox_link; _agentbox_link.install(globals())"


def _for_cell(value: object) -> str:
    return json.dumps(link.encode(value, lambda other: {"pickle": link.in_base64(pickle.dumps(other))}))


def _refuse(_value: object) -> object:
    raise ValueError("it is of no type that may leave a cell")


def _shown(result: agentbox.Result, forms: Mapping[str, bytes]) -> str:
    return dataclasses.replace(result, value=None, displays=[agentbox.Display(forms)]).for_model(
        MOST_CHARACTERS
    )


def _logs_of(result: agentbox.Result) -> str:
    """All but the value, which smolagents shows itself. Its display stays if it says more than the repr."""
    displays, offsets = list(result.displays), list(result.display_offsets)
    own = [index for index, display in enumerate(displays) if display.text == result.value is not None]
    if own and _shown(result, displays[own[-1]]) == _shown(
        result, {"text/plain": displays[own[-1]]["text/plain"]}
    ):
        del displays[own[-1]], offsets[own[-1] : own[-1] + 1]
    rest = dataclasses.replace(result, value=None, displays=displays, display_offsets=offsets)
    text = rest.for_model(MOST_CHARACTERS)
    return "" if text == "(no output)" and not result.stdout.strip() else f"{text}\n"


class AgentboxExecutor(SessionHolder, PythonExecutor):  # type: ignore[misc]
    """The model's code runs in a session. The agent's tools stay on the host, and it calls them there."""

    def __init__(
        self, sandbox: agentbox.Sandbox | agentbox.Policy | None = None, **options: Unpack[SessionOptions]
    ) -> None:
        options["tools"] = {**(options.get("tools") or {}), link.HOST_TOOL: self._call_tool}
        super().__init__(sandbox, **options)
        self._tools: dict[str, Callable[..., object]] = {}
        self._variables: dict[str, Any] = {}
        self._answers: list[object] = []

    def instructions(self) -> str:
        """For the CodeAgent's instructions: limits, network and packages."""
        return self._description.for_python()

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = dict(tools)
        self._install({})

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._install(variables)
        self._variables |= variables

    def __call__(self, code_action: str) -> CodeOutput:
        self._answers.clear()
        try:
            result = self.session.run(code_action)
        except agentbox.PolicyError as error:
            notice = self._after_ending(error)
            if not self.session.closed:
                self._install(self._variables)
            raise InterpreterError(notice) from None
        if result.state_lost and not self.session.closed:
            self._install(self._variables)
        if self._answers:
            return CodeOutput(self._answers[0], result.stdout, is_final_answer=True)
        deleted = [name for name in result.files_deleted if name != link.SPILL]
        result = dataclasses.replace(result, files_deleted=deleted)
        if not result.ok:
            raise InterpreterError(result.for_model(MOST_CHARACTERS))
        return CodeOutput(result.value, _logs_of(result), is_final_answer=False)

    def cleanup(self) -> None:
        self.close()

    def _install(self, variables: dict[str, Any]) -> None:
        try:
            message = _for_cell([list(self._tools), variables])
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise agentbox.PolicyError(f"a variable cannot be sent to the cell: {error}") from error
        files = {"_agentbox_link.py": Path(link.__file__).read_bytes()}
        try:
            self.session.run(_INSTALL, input=message, files=files).check()
        except agentbox.PolicyError as error:  # A run of the agent begins here, perhaps after a long wait.
            self._after_ending(error)
            if self.session.closed:
                raise
            self._install(self._variables | variables)

    def _call_tool(self, name: str, message: str | None) -> str | None:
        if name not in self._tools:
            raise LookupError("the agent has no such tool")
        sent = message or self.session.read_file(link.SPILL, max_bytes=_LARGEST_MESSAGE)
        args, kwargs = link.decode(json.loads(sent), _refuse)
        answer = self._tools[name](*args, **kwargs)
        if name == "final_answer":
            if not self._answers:  # Only the first counts, and the code may give thousands.
                self._answers.append(answer)
            return "null"
        if len(reply := _for_cell(answer)) <= link.LONGEST_INLINE:
            return reply
        self.session.write_file(link.SPILL, reply)
        return None
