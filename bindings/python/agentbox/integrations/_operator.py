"""What the person who runs a harness allows its tasks. A task can narrow this, and never widen it."""

from __future__ import annotations

import hashlib
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

import agentbox
from agentbox import ImageInfo, Policy, PolicyError, Sandbox
from agentbox._values import StrPath
from agentbox.integrations._common import sandbox_for
from agentbox.integrations._service import Build, Service
from agentbox.policy import within

logger = logging.getLogger("agentbox")

_locks: dict[str, threading.Lock] = {}


@dataclass(frozen=True)
class Operator:
    policy: Policy
    may_pull: bool
    """A pull uses the host's own network, to a registry that the task chooses."""

    @classmethod
    def given(cls, policy: Policy | StrPath | None = None, pull: bool | None = None) -> Operator:
        """What is None comes from $AGENTBOX_TASK_POLICY and $AGENTBOX_TASK_PULL."""
        policy = policy or os.environ.get("AGENTBOX_TASK_POLICY")
        if not policy:  # A harness has timeouts of its own, and a whole agent may be one command.
            policy = Policy(preset="task", limits={"timeout": None, "output": "64MiB"})
        elif not isinstance(policy, Policy):
            policy = Policy.load(policy)
        if not policy.filesystem.writable_root:
            raise PolicyError('a task\'s image needs filesystem.writable_root; use preset = "task"')
        if (variable := os.environ.get("AGENTBOX_TASK_PULL") or "0") not in ("0", "1"):
            raise PolicyError(f"AGENTBOX_TASK_PULL: expected 0 or 1, not {variable!r}")
        return cls(policy, variable == "1" if pull is None else pull)

    def stored_image(self, name: str) -> ImageInfo:
        """Takes only names. filesystem.image would also take a path of the host."""
        with _locks.setdefault(name, threading.Lock()):
            if self.may_pull and not agentbox.find_image(name):
                agentbox.pull_image(name, policy=self.policy, on_progress=logger.debug)
            if image := agentbox.find_image(name):
                return image
        raise PolicyError(
            f"the image {name!r} is not stored; run `agentbox image pull {name}`, or set AGENTBOX_TASK_PULL=1"
        )

    def built_image(self, build: Build, on_progress: Callable[[str], object]) -> ImageInfo:
        # The name is ours, so that no task can replace an image that others start from.
        identity = repr((build.context, build.dockerfile, sorted(build.arguments.items()), build.target))
        name = f"task-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        with _locks.setdefault(name, threading.Lock()):  # The first builds, and the rest find its cache.
            digest = agentbox.build(
                build.context,
                name,
                self.policy,
                dockerfile=build.dockerfile,
                build_args=build.arguments,
                target=build.target,
                pull=self.may_pull,
                use_cache=build.use_cache,
                on_progress=on_progress,
            )
        return self.stored_image(digest)

    def sandbox(self, service: Service, image: ImageInfo) -> Sandbox:
        policy = self.policy._copy()
        policy.filesystem.image = image.digest
        for key in ("cpus", "memory", "disk", "processes"):
            wanted, limit = getattr(service, key), getattr(policy.limits, key)
            if wanted and limit and wanted > limit:
                logger.warning("A task asks for %s of %s, and gets the policy's %s.", key, wanted, limit)
            setattr(policy.limits, key, within(wanted, limit))
        return sandbox_for(policy, spare_cells=0)
