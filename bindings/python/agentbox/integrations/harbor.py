"""An environment for Harbor: `harbor run --env agentbox.integrations.harbor:AgentboxEnvironment`."""

from __future__ import annotations

import asyncio
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomllib
from harbor.constants import MAIN_SERVICE_NAME as MAIN
from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode
from pydantic import Field

import agentbox
from agentbox import PolicyError
from agentbox.integrations._common import REFUSED, has_timed_out, notes_on
from agentbox.integrations._compose import Compose, inside
from agentbox.integrations._compose_text import read_text
from agentbox.integrations._operator import Operator
from agentbox.integrations._service import Service
from agentbox.integrations._service_cell import IDLE, ServiceCell
from agentbox.integrations._services import start_services, stop_services
from agentbox.policy import within

# Older tasks mount these themselves. Here they are folders of the cell, which Harbor downloads.
_LOG_FOLDERS = {
    "VERIFIER_LOGS": "/logs/verifier",
    "AGENT_LOGS": "/logs/agent",
    "ARTIFACTS": "/logs/artifacts",
}


class AgentboxOptions(EnvironmentOptions):
    policy: str | None = Field(None, description="A policy file: the most that any task may use.")
    pull: bool | None = Field(None, description="Pull images that are not stored, on the host's network.")
    forward_env: list[str] | str = Field([], description="The host's variables that a task may read.")


class AgentboxEnvironment(BaseEnvironment):
    options_model = AgentboxOptions
    options: AgentboxOptions

    def __init__(self, environment_dir: Path, *args: Any, **kwargs: Any) -> None:
        folder = Path(environment_dir).absolute()
        # A step's verifier is in steps/NAME/tests.
        self._root = next((each for each in folder.parents[:3] if (each / "task.toml").is_file()), folder)
        self._cells: dict[str, ServiceCell] = {}
        super().__init__(environment_dir, *args, **kwargs)

    @staticmethod
    def type() -> str:
        return "agentbox"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            dynamic_network_policy=True,
            docker_compose=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        options = cls.parse_options(kwargs)
        try:
            Operator.given(options.policy, options.pull)
        except PolicyError as error:
            raise ValueError(str(error)) from None

    def _validate_definition(self) -> None:
        definition.require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )
        self._operator = Operator.given(self.options.policy, self.options.pull)

    def _forwarded_variables(self) -> dict[str, str]:
        given = self.options.forward_env
        names = given.split(",") if isinstance(given, str) else given
        forwarded = {name: os.environ[name] for name in names if name in os.environ}
        # Harbor fills these in itself, and hands us values that look like any others.
        manifest = self._root / "task.toml"
        settings = tomllib.loads(read_text(manifest)) if manifest.is_file() else {}
        wanted = set(_variables_named([settings, {"env": self.task_env_config.env}]))
        if withheld := ",".join(sorted(wanted & os.environ.keys() - forwarded.keys())):
            raise PolicyError(
                f"the task reads the host's variables; to allow it, give forward_env={withheld}"
            )
        return forwarded

    def _services(self, force_build: bool) -> dict[str, Service]:
        """A task is refused here, which fails its trial. An error in the constructor would end the job."""
        folder, startup = inside(self._root, self.environment_dir), self._startup_env()
        cpus = self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT)
        megabytes = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        variables = {
            "CONTEXT_DIR": str(folder),
            "MAIN_IMAGE_NAME": "main",
            "PREBUILT_IMAGE_NAME": self.task_env_config.docker_image or "",
            "CPUS": str(cpus or ""),
            "MEMORY": f"{megabytes}M" if megabytes else "",
            **{f"{side}_{key}_PATH": path for key, path in _LOG_FOLDERS.items() for side in ("HOST", "ENV")},
        }
        compose = Compose(folder, self._root, self._forwarded_variables() | startup | variables)
        has_dockerfile = (folder / definition.DOCKERFILE_NAME).exists()
        compose.add({"services": {MAIN: {"command": IDLE, "build": "." if has_dockerfile else None}}})
        if (own := folder / definition.COMPOSE_FILE_NAME).exists():
            compose.add_file(inside(self._root, own))
        for path in self.extra_docker_compose_paths:
            compose.add_file(path)
        keys = compose.document["services"][MAIN]
        keys["volumes"] = [each for each in keys.get("volumes", []) if not _is_log_folder(each)]
        if (image := self.task_env_config.docker_image) and not (
            has_dockerfile and (force_build or not (self._operator.may_pull or agentbox.find_image(image)))
        ):
            keys.update(image=image, build=None)
        services = compose.services()
        main = services[MAIN]
        main.environment |= startup
        main.cpus = cpus or main.cpus
        main.memory = megabytes << 20 if megabytes else main.memory
        main.disk = (self._effective_storage_mb or 0) << 20
        for mount in self._host_mounts:
            if mount["type"] != "bind":
                raise PolicyError(f"mounts: expected the type bind, not {mount['type']!r}")
            (main.read if mount.get("read_only") else main.write).append("{source}:{target}".format(**mount))
        return services

    async def start(self, force_build: bool) -> None:
        services = await asyncio.to_thread(self._services, force_build)
        network = self.network_policy
        if network.network_mode != NetworkMode.NO_NETWORK and not self._operator.policy.network.allow:
            self.logger.warning("The task expects a network, and agentbox's policy has no network.allow.")
        self._cells = await start_services(services, self._operator, self.environment_name, _hosts(network))
        if workdir := self.task_env_config.workdir:
            await self._cell(MAIN).make_folder(workdir)
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        for cell in self._cells.values():
            await cell.restrict_to(_hosts(network_policy))

    async def stop(self, delete: bool) -> None:
        """The cells are destroyed whatever `delete` says. Images stay until they are removed."""
        cells, self._cells = self._cells, {}
        await stop_services(cells.values())

    async def stop_service(self, service: str) -> None:
        await self._cell(service).close()

    def _cell(self, service: str | None) -> ServiceCell:
        if (service or MAIN) not in self._cells:
            raise RuntimeError(f"the service {service or MAIN!r} is not running")
        return self._cells[service or MAIN]

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd, user = cwd or self.task_env_config.workdir, self._resolve_user(user)
        return await self._run(MAIN, ["bash", "-c", command], cwd, self._merge_env(env), timeout_sec, user)

    async def service_exec(self, command: str, *, service: str | None = None, **options: Any) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, **options)
        return await self._run(service, ["sh", "-c", command], **options)  # It may have no bash.

    async def _run(
        self,
        service: str | None,
        argv: list[str],
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cell, listener = self._cell(service), self._output_callback()
        chunks: asyncio.Queue[tuple[str, str] | None] = asyncio.Queue()

        async def relay() -> None:
            while chunk := await chunks.get():
                await listener(*chunk)

        relaying = asyncio.create_task(relay())
        try:
            result = await cell.session.aexec(
                argv,
                cwd=posixpath.join(cell.cwd, cwd or ""),
                env=env,
                user=cell.user if user is None else str(user),
                timeout=within(timeout_sec, cell.policy.limits.timeout),
                on_stdout=listener and (lambda text: chunks.put_nowait((text, "stdout"))),
                on_stderr=listener and (lambda text: chunks.put_nowait((text, "stderr"))),
            )
        except PolicyError as error:  # Such as a folder or a user that the image lacks.
            if cell.session.closed:
                raise
            return ExecResult(stdout="", stderr=f"agentbox: {error}", return_code=REFUSED)
        finally:
            chunks.put_nowait(None)
            await relaying
        if has_timed_out(result):
            raise RuntimeError(f"Command timed out: it {result.summary()}")  # The kind that Docker's raises.
        return ExecResult(
            stdout=result.stdout, stderr=result.stderr + notes_on(result), return_code=result.exit_status
        )

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        try:
            await self.upload_dir(source_path, target_path)
        except IsADirectoryError:
            await self.upload_dir(source_path, posixpath.join(target_path, Path(source_path).name))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._cell(MAIN).session.aupload(Path(source_dir).resolve(), posixpath.join("/", target_dir))

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_dir(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        await self.service_download_dir(source_path, target_path, service=service)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        if left_out := await self._cell(service).session.adownload(
            posixpath.join("/", source_dir), target_dir
        ):
            self.logger.warning("These were left out of %s as unsafe: %r", source_dir, left_out[:10])


def _hosts(network: NetworkPolicy) -> list[str] | None:
    return None if network.network_mode == NetworkMode.PUBLIC else list(network.allowed_hosts)


def _is_log_folder(volume: object) -> bool:
    return isinstance(volume, dict) and any(
        volume.get("source") == volume.get("target") == path for path in _LOG_FOLDERS.values()
    )


def _variables_named(value: object, is_template: bool = False) -> Iterator[str]:
    """The names in each ${NAME} under a key `env` or `headers`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _variables_named(item, is_template or key in ("env", "headers"))
    elif isinstance(value, list):
        for item in value:
            yield from _variables_named(item, is_template)
    elif isinstance(value, str) and is_template:
        yield from re.findall(r"(?=\$\{([^}:]+))", value)
