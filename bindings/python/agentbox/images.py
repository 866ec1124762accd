"""The store of images, which filesystem.image can name. docs/reference/images.md describes it.

Each function that stores an image gives it `name`, in place of any image that had it, and returns its digest.
`policy` is by default the `task` preset.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentbox import _native, _values
from agentbox._values import StrPath, path_to_bytes, to_bytes
from agentbox.policy import Policy, policy_or_default
from agentbox.preparation import ProgressCallback, telling


@dataclass(frozen=True)
class ImageInfo:
    name: str
    digest: str
    size: int
    """Of all its layers, including those that other images share."""
    layers: int
    configuration: dict[str, Any] = field(repr=False)
    """OCI's, with its variables, user and entry point under "config"."""


def _info(row: tuple[str, str, int, int, str]) -> ImageInfo:
    return ImageInfo(*row[:4], json.loads(row[4]))


def _policy_json(policy: Policy | None) -> str:
    return (Policy(preset="task") if policy is None else policy_or_default(policy))._to_json()


def import_image(source: StrPath, name: str, policy: Policy | None = None) -> str:
    """Stores a root folder, a tar file of one, an OCI layout, or an archive from `docker save`."""
    return _native.import_image(path_to_bytes("source", source), to_bytes("name", name), _policy_json(policy))


def pull_image(
    reference: str,
    name: str | None = None,
    policy: Policy | None = None,
    *,
    on_progress: ProgressCallback | None = None,
) -> str:
    """Fetches an image from a registry with skopeo, on the host's own network."""
    return _native.pull_image(
        to_bytes("reference", reference),
        to_bytes("name", name or ""),
        _policy_json(policy),
        telling(on_progress),
    )


def export_image(name: str, folder: StrPath, policy: Policy | None = None) -> None:
    """Writes an image as an OCI layout, in a folder that is new or empty."""
    _native.export_image(to_bytes("name", name), path_to_bytes("folder", folder), _policy_json(policy))


def list_images() -> list[ImageInfo]:
    return [_info(row) for row in _native.list_images()]


def find_image(name: str) -> ImageInfo | None:
    row = _native.find_image(to_bytes("name", name))
    return row and _info(row)


def remove_image(name: str) -> None:
    """Removes a name, and the layers that nothing else uses. A Sandbox that has the image keeps it."""
    _native.remove_image(to_bytes("name", name))


def prune_images() -> int:
    """Removes each image that has no name and no Sandbox, and the build cache. Returns the bytes freed."""
    return _native.prune_images()


def build(
    context: StrPath,
    name: str,
    policy: Policy | None = None,
    *,
    dockerfile: StrPath | None = None,
    build_args: Mapping[str, str] | None = None,
    target: str | None = None,
    pull: bool = False,
    use_cache: bool = True,
    on_progress: ProgressCallback | None = None,
) -> str:
    """Runs a Dockerfile. Each step has a cell under `policy`, but with root and a writable root.

    With `pull`, base images that are not stored are pulled. Raises RunError if a step fails.
    """
    arguments = {
        to_bytes("build_args", key): to_bytes(f"build_args[{key!r}]", value)
        for key, value in _values.items_of("build_args", build_args)
    }
    return _native.build(
        path_to_bytes("context", context),
        to_bytes("name", name),
        _policy_json(policy),
        path_to_bytes("dockerfile", dockerfile or ""),
        arguments,
        to_bytes("target", target or ""),
        bool(pull),
        bool(use_cache),
        telling(on_progress),
    )
