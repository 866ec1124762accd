"""An environment for mini-swe-agent. As a program, it is that project's SWE-bench runner on agentbox."""

from __future__ import annotations

import os
import platform
import posixpath
import weakref
from pathlib import Path
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel, ConfigDict

from agentbox import PolicyError
from agentbox.integrations._common import REFUSED, has_timed_out, notes_on
from agentbox.integrations._operator import Operator
from agentbox.integrations._service import Service
from agentbox.policy import within

_SUBMISSION = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# Joins the streams in the cell, which keeps their order.
_WITH_ONE_STREAM = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"]


class AgentboxEnvironmentConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image: str
    cwd: str = ""
    """By default the image's working folder."""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    """The host's variables to pass on. `env` wins over them."""
    timeout: float = 30
    interpreter: list[str] = ["bash", "-lc"]
    policy: Path | None = None
    pull: bool | None = None


class AgentboxEnvironment:
    """One session on an image. The keywords are the fields of AgentboxEnvironmentConfig."""

    def __init__(self, **settings: Any) -> None:
        self.config = config = AgentboxEnvironmentConfig(**settings)
        operator = Operator.given(config.policy, config.pull)
        image = operator.stored_image(config.image)
        own_folder = (image.configuration.get("config") or {}).get("WorkingDir")
        self._cwd = posixpath.join(own_folder or "/", config.cwd)
        self._longest = operator.policy.limits.timeout
        forwarded = {name: os.environ[name] for name in config.forward_env if name in os.environ}
        self.session = operator.sandbox(Service(), image).session(env=forwarded | config.env)
        weakref.finalize(self, self.session.close)  # The runners never call cleanup.

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        try:
            result = self.session.exec(
                [*_WITH_ONE_STREAM, *self.config.interpreter, action.get("command", "")],
                cwd=posixpath.join(self._cwd, cwd),
                timeout=within(timeout or self.config.timeout, self._longest),
            )
        except PolicyError as error:
            if self.session.closed:
                raise
            return {"output": f"agentbox: {error}", "returncode": REFUSED, "exception_info": ""}
        if has_timed_out(result):
            problem = f"The command {result.summary()}."
            extra = {"exception_type": "TimeoutExpired", "exception": problem}
            return {"output": result.stdout, "returncode": -1, "exception_info": problem, "extra": extra}
        first_line, _, submission = result.stdout.lstrip().partition("\n")
        if result.ok and first_line.strip() == _SUBMISSION:
            if result.truncated:  # A patch with a piece missing would be graded as a wrong one.
                problem = "The submission is longer than limits.output, so it was not accepted."
                return {"output": "", "returncode": -1, "exception_info": problem}
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        output = result.stdout + result.stderr + notes_on(result)
        return {"output": output, "returncode": result.exit_status, "exception_info": ""}

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        return {**self.config.model_dump(), **platform.uname()._asdict(), "node": "agentbox", **more}

    def serialize(self) -> dict[str, Any]:
        kind = f"{type(self).__module__}.{type(self).__name__}"
        config = {"environment": self.config.model_dump(mode="json"), "environment_type": kind}
        return {"info": {"config": config}}

    def cleanup(self) -> None:
        self.session.close()


def replace_docker() -> None:
    """Makes the name "docker" mean agentbox in this process. Only built-in names get an instance's image."""
    from minisweagent import environments

    environments._ENVIRONMENT_MAPPING["docker"] = "agentbox.integrations.minisweagent.AgentboxEnvironment"


if __name__ == "__main__":
    from minisweagent.run.benchmarks.swebench import app

    replace_docker()
    app()
