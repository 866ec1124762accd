"""What is made once, ahead of any call: a level's files, and images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from agentbox import _native, _values
from agentbox._values import StrPath
from agentbox.policy import Policy

ProgressCallback = Callable[[str], object]


def telling(on_progress: ProgressCallback | None) -> Callable[[bytes], object] | None:
    if on_progress is None:
        return None
    _values.check_callable("on_progress", on_progress)
    return lambda line: on_progress(line.decode(errors="replace"))


def prepare(
    level: Literal["microvm", "wasm"],
    *,
    on_progress: ProgressCallback | None = None,
    python: StrPath | None = None,
) -> None:
    """Fetches or builds what a level needs, unless that has been done."""
    _native.prepare(Policy(isolation=level)._to_json(), telling(on_progress), _values.interpreter(python))


def unpack_image(image: StrPath | Policy) -> str:
    """Verifies and caches an image, or a policy's, as its first Sandbox would. Returns its digest."""
    policy = image if isinstance(image, Policy) else Policy(filesystem={"image": image})
    return _native.unpack_image(policy._to_json())


def build_image(
    folder: StrPath,
    runtime: str = "python",
    packages: str | Sequence[str] = (),
    *,
    python: StrPath | None = None,
) -> None:
    """Creates `folder` as a minimal root: this host's runtime, `packages`, and no other program."""
    names = [packages] if isinstance(packages, str) else packages
    _native.build_image(
        _values.path_to_bytes("folder", folder),
        _values.to_bytes("runtime", runtime),
        [_values.to_bytes("packages", name) for name in names],
        _values.interpreter(python),
    )
