"""Reads the `config` of an Inspect sandbox as services, where it describes any."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_dockerfile

from agentbox import Policy, PolicyError
from agentbox.integrations._compose import Compose, inside
from agentbox.integrations._operator import Operator
from agentbox.integrations._service import Build, Service
from agentbox.integrations._service_cell import IDLE

TASK_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]


def task_of(
    config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]
) -> tuple[dict[str, Service], Operator] | None:
    """The default service comes first. Returns None if `config` is only a policy."""
    if isinstance(config, ComposeConfig):
        compose = Compose(Path(), Path(), {})
        document = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        compose.add_text("ComposeConfig", json.dumps(document, ensure_ascii=False))
        return _default_first(compose.services()), Operator.given()
    if not isinstance(config, str):
        return None
    path = Path(config).absolute()
    if is_dockerfile(config) or path.suffix in (".yaml", ".yml"):
        return _services_in(path, metadata), Operator.given()
    policy = Policy.load(path)
    if policy.filesystem.image or not policy.filesystem.writable_root:
        return None
    beside = next((each for name in TASK_FILES if (each := path.with_name(name)).is_file()), None)
    return (_services_in(beside, metadata), Operator.given(policy)) if beside else None


def _services_in(path: Path, metadata: Mapping[str, object]) -> dict[str, Service]:
    folder = path.parent
    if is_dockerfile(str(path)):  # Inspect gives a bare Dockerfile no network.
        return {"default": Service(build=Build(folder, inside(folder, path)), command=IDLE, has_egress=False)}
    variables = {
        f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value) for key, value in metadata.items()
    }
    compose = Compose(folder, folder, variables)
    compose.add_file(inside(folder, path))
    return _default_first(compose.services())


def _default_first(services: dict[str, Service]) -> dict[str, Service]:
    marked = [name for name, service in services.items() if service.is_default]
    first = marked[0] if marked else "default"
    if first not in services:
        raise PolicyError('no service is named "default", or has x-default: true')
    return {first: services[first], **services}
