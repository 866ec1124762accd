"""One service, running in a session."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

from agentbox import Error, ImageInfo, PolicyError, Process, Result, Sandbox, Session
from agentbox.integrations._allowlist import narrowed
from agentbox.integrations._service import Service
from agentbox.policy import within

# Such a command only keeps a container alive, which a session does not need.
IDLE = ["sh", "-c", "sleep infinity"]
_IDLE_COMMANDS = {
    f"{shell}{command}"
    for shell in ("", "sh -c ", "/bin/sh -c ", "bash -c ", "/bin/bash -c ")
    for command in ("sleep infinity", "tail -f /dev/null")
}
_TIME_TO_SETTLE = 1.0  # Tasks count on Docker's slow start to let an entry point do its work.
_KEPT_OUTPUT = 2000


class ServiceError(Error):
    """A task's service did not start, or did not become healthy."""


class ServiceCell:
    def __init__(self, name: str, service: Service, image: ImageInfo, box: Sandbox) -> None:
        self.name, self.service, self.policy = name, service, box.policy
        self._box = box
        self._config: dict[str, Any] = image.configuration.get("config") or {}
        self.cwd: str = service.working_dir or self._config.get("WorkingDir") or "/"
        self._may_be_root = self.policy.user == "root"
        own_user = self._config.get("User") if self._may_be_root and self.policy.image_user else None
        self.user: str | None = service.user or own_user or None
        self._output = ""
        self._run: asyncio.Task[Result] | None = None
        self._started = 0.0

    async def open(self, label: str) -> Session:
        """The session's file methods act as root, as `docker cp` does. Commands must name self.user."""
        service = self.service
        shown = [f"{each.source}:{each.target}" for each in service.volumes if each.is_read_only]
        self.session = await self._box.asession(
            task=label,
            user="root" if self._may_be_root else None,
            env=service.environment,
            read=[*shown, *service.read],
            write=service.write,
        )
        return self.session

    async def restrict_to(self, hosts: Sequence[str] | None) -> None:
        """Replaces the last list of hosts. With None, it has all of the policy's network again."""
        if self.service.has_egress and not self.session.closed:
            rules = None if hosts is None else narrowed(self.policy.network.allow, hosts)
            await self.session.arestrict_network(rules)

    async def start(self) -> None:
        for volume in self.service.volumes:
            if volume.source is None:
                await self.make_folder(volume.target, mode=None if volume.name else "1777")
            elif not volume.is_read_only:
                await self.session.aupload(volume.source, volume.target)
        await self.make_folder(self.cwd)
        if lines := "".join(f"{address} {name}\n" for name, address in self.service.extra_hosts.items()):
            await self._prepare(["sh", "-c", 'printf %s "$1" >>/etc/hosts', "sh", lines], "add extra_hosts")
        argv = self._argv()
        if argv and " ".join(argv) not in _IDLE_COMMANDS:
            self._run = asyncio.create_task(self._supervise(argv, self._spawn(argv)))
            self._started = time.monotonic()

    async def make_folder(self, path: str, mode: str | None = None) -> None:
        try:
            await self.session.alist_files(path)
        except FileNotFoundError:
            await self._prepare(["mkdir", "-p", *(["-m", mode] if mode else []), path], f"make {path}")

    async def _prepare(self, argv: list[str], purpose: str) -> None:
        if not (result := await self.session.aexec(argv, cwd="/")).ok:
            raise ServiceError(f"service {self.name!r} cannot {purpose}: {result.stderr}") from None

    def _argv(self) -> list[str]:
        entrypoint, command = self.service.entrypoint, self.service.command
        if entrypoint is not None:  # That also discards the image's command.
            return [*entrypoint, *(command or [])]
        own_command = self._config.get("Cmd") or []
        return [*(self._config.get("Entrypoint") or []), *(own_command if command is None else command)]

    def _spawn(self, argv: list[str]) -> Process:
        process = self.session.spawn(
            argv, cwd=self.cwd, user=self.user, on_stdout=self._keep, on_stderr=self._keep
        )
        if not self.service.keeps_input_open:
            process.close_input()
        return process

    def _keep(self, text: str) -> None:
        self._output = (self._output + text)[-_KEPT_OUTPUT:]

    async def _supervise(self, argv: list[str], process: Process) -> Result:
        delay = 0.1
        while True:
            result = await process.await_result()
            if self.service.restarts == "no" or (self.service.restarts == "on-failure" and result.ok):
                return result
            await asyncio.sleep(delay)
            delay = min(2 * delay, 10)
            process = self._spawn(argv)

    def _failure(self, what: str) -> ServiceError:
        said = f". The end of its output:\n{self._output}" if self._output else ""
        return ServiceError(f"service {self.name!r} {what}{said}")

    def _check_not_failed(self) -> None:
        if self._run and self._run.done() and not (result := self._run.result()).ok:
            raise self._failure(result.summary())

    async def until_completed(self) -> None:
        if self._run is None:
            raise self._failure("has no command that could complete")
        await asyncio.wait([self._run])
        self._check_not_failed()

    async def until_ready(self) -> None:
        if self._health_test():
            return await self.until_healthy()
        if self._run:
            await asyncio.wait([self._run], timeout=self._started + _TIME_TO_SETTLE - time.monotonic())
        self._check_not_failed()

    def _health_test(self) -> list[str]:
        test = self.service.healthcheck.test or (self._config.get("Healthcheck") or {}).get("Test") or []
        if test[:1] == ["CMD-SHELL"]:
            return [*(self._config.get("Shell") or ["/bin/sh", "-c"]), " ".join(test[1:])]
        return test[1:]

    async def until_healthy(self) -> None:
        """Allows as long as Docker would, but looks more often, since a cell is usually ready at once."""
        if not (argv := self._health_test()):
            raise PolicyError(f"depends_on: service {self.name!r} has no healthcheck to wait for")
        check, own = self.service.healthcheck, self._config.get("Healthcheck") or {}
        interval = check.interval or own.get("Interval", 0) / 1e9 or 30
        timeout = within(check.timeout or own.get("Timeout", 0) / 1e9 or 30, self.policy.limits.timeout)
        start_period = check.start_period or own.get("StartPeriod", 0) / 1e9
        retries = check.retries or own.get("Retries") or 3
        left, delay = start_period + retries * interval, 0.05
        while True:
            self._check_not_failed()
            result = await self.session.aexec(argv, cwd=self.cwd, user=self.user, timeout=timeout)
            if result.ok:
                return
            left -= interval if result.outcome == "timeout" else 0
            if left <= 0:
                raise self._failure(f"is not healthy: its check {result.summary()}: {result.stderr[-500:]!r}")
            await asyncio.sleep(delay)
            left, delay = left - delay, min(2 * delay, interval, 1)

    async def close(self) -> None:
        if self._run:
            self._run.cancel()
            await asyncio.wait([self._run])
            with contextlib.suppress(asyncio.CancelledError):
                self._run.exception()  # Marks it as seen.
        if hasattr(self, "session"):
            await self.session.aclose()
