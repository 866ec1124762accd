"""How values cross between smolagents and its cell. The file runs on both sides, and imports no framework.

A value is JSON in which each container is tagged. Only the host ever pickles, and only the cell unpickles.
"""

from __future__ import annotations

import base64
import builtins
import datetime
import io
import json
import os
import sys
from collections.abc import Callable
from typing import Any

HOST_TOOL = "_smolagents_tool"
SPILL = ".agentbox-message"
"""A file in the workspace, for a message that is too long for a tool call."""
LONGEST_INLINE = 400_000

_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
_MOST_PIXELS = 50_000_000


class FinalAnswer(BaseException):
    """Ends the step. A BaseException, so that `except Exception` does not catch it."""


def in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def encode(value: Any, otherwise: Callable[[Any], object]) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {"dict": [[encode(each, otherwise) for each in item] for item in value.items()]}
    for tag, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {tag: [encode(each, otherwise) for each in value]}
    for tag, kind in _TIMES.items():
        if isinstance(value, kind):
            return {tag: value.isoformat()}
    if isinstance(value, bytes | bytearray):
        return {"bytes": in_base64(bytes(value))}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if (images := sys.modules.get("PIL.Image")) and isinstance(value, images.Image):
        value.convert("RGB" if value.mode in ("CMYK", "F", "HSV", "YCbCr") else value.mode).save(
            file := io.BytesIO(), "PNG"
        )
        return {"png": in_base64(file.getvalue())}
    return otherwise(value)


def decode(value: Any, otherwise: Callable[[Any], object]) -> Any:
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag == "dict":
        return {decode(key, otherwise): decode(item, otherwise) for key, item in content}
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](decode(each, otherwise) for each in content)
    if tag in _TIMES:
        return _TIMES[tag].fromisoformat(content)
    if tag == "bytes":
        return base64.b64decode(content)
    if tag == "complex":
        return complex(*content)
    if tag == "png":
        from PIL import Image

        image = Image.open(io.BytesIO(base64.b64decode(content)), formats=["PNG"])
        if image.width * image.height > _MOST_PIXELS:
            raise ValueError("the image is too large")
        return image
    return otherwise(value)


# The rest runs in the cell.


def _unpickled(value: dict[str, str]) -> object:
    import pickle

    return pickle.loads(base64.b64decode(value["pickle"]))


def _simplified(value: Any) -> object:
    return encode(value.tolist(), _simplified) if type(value).__module__ == "numpy" else str(value)


def _tool(name: str, spill: str) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        message: str | None = json.dumps(encode([args, kwargs], _simplified))
        try:
            if message and len(message) > LONGEST_INLINE:
                with open(spill, "w") as file:
                    file.write(message)
                message = None
            answer = getattr(builtins, HOST_TOOL)(name, message)
            if answer is None:
                with open(spill) as file:
                    answer = file.read()
        finally:
            if os.path.exists(spill):
                os.remove(spill)
        if name == "final_answer":
            raise FinalAnswer
        return decode(json.loads(answer), _unpickled)

    call.__name__ = call.__qualname__ = name
    return call


def install(variables: dict[str, object]) -> None:
    """Takes the tools' names and the variables from standard input."""
    if os.path.exists(__file__):
        os.remove(__file__)
    tools, given = decode(json.load(sys.stdin), _unpickled)
    spill = os.path.join(os.path.dirname(__file__), SPILL)
    variables.update(given | {name: _tool(name, spill) for name in tools})
